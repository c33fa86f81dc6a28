"""`kill`, `scale`, `promote` and their signals."""

import json
import os
import select
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import PATIENCE, Load, is_alive, wait_until
from support.conformance import PYTHON_THREADS


def test_kill_lets_the_request_finish_and_returns_once_the_worker_has_gone(server):
    doomed, neighbour = server.begin(), server.begin()
    with ThreadPoolExecutor() as background:
        command = background.submit(server.command, "kill", doomed.pid)
        server.wait_until(lambda s: any(w["state"] == "draining" for w in s["other_workers"]))
        assert server.facts()["pid"] not in (doomed.pid, neighbour.pid)
        assert not command.done()
        doomed.finish()
        command.result()
    assert not is_alive(doomed.pid)
    assert server.exit_reason(doomed.pid) == "killed"
    assert neighbour.finish()["pid"] in server.worker_pids()


def test_kill_now_fails_that_workers_request_and_no_other(server):
    doomed, neighbour = server.begin(), server.begin()
    queued = server.enqueue()
    server.command("kill", doomed.noted("ran")[0].id, "--now")
    assert doomed.status() == 502
    queued.finish()
    neighbour.finish()
    assert server.exit_reason(doomed.pid) == "killed"
    assert not server.journal("before_worker_exit")


def test_a_kill_says_what_it_waits_for_and_its_id_keeps_meaning_that_worker(start):
    server = start({"workers": 1})
    stuck = server.begin()
    command = [server.binary, "kill", "0", "--control", server.control]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as first:
        try:
            assert select.select([first.stderr], [], [], PATIENCE)[0]
            notice = first.stderr.readline()
            assert "POST /wait" in notice
            assert f"kill pid:{stuck.pid} --now" in notice
            healthy = server.begin()
            assert json.loads(server.command("backtrace", 0, "--json").stdout)["pid"] == stuck.pid
            server.command("kill", 0, "--now")
            assert first.wait(PATIENCE) == 0
        finally:
            first.kill()
    assert stuck.status() == 502
    assert healthy.finish()["pid"] != stuck.pid


def test_an_id_that_a_retired_and_a_serving_worker_share_is_not_guessed_at(start):
    server = start({"workers": 1}, PYTHON_THREADS)
    old = server.begin()
    os.kill(old.pid, signal.SIGTERM)
    server.wait_until(lambda status: any(w["pid"] != old.pid for w in status["workers"]))
    new = server.begin()
    for command in (("kill", 0, "--now"), ("backtrace", 0)):
        refusal = server.command(*command, check=False).stderr
        assert f"pid:{old.pid}" in refusal
        assert f"pid:{new.pid}" in refusal
    assert [old.finish()["pid"], new.finish()["pid"]] == [old.pid, new.pid]


def test_kill_refuses_what_is_not_a_worker(server):
    before = server.wait_for_rest()
    for target in (77, server.pid):
        result = server.command("kill", target, "--now", check=False)
        assert result.returncode != 0
        assert str(target) in result.stderr
    assert server.worker_pids() == [worker["pid"] for worker in before["workers"]]


def test_scale_returns_once_the_workers_are_there_or_gone(server):
    with Load(server.address, "/sleep?seconds=0.005") as load:
        server.command("scale", 5)
        grown = server.status()["workers"]
        assert sorted(worker["id"] for worker in grown) == [0, 1, 2, 3, 4]
        load.wait_for(20)
        server.command("scale", 1)
        assert sum(is_alive(worker["pid"]) for worker in grown) == 1
        load.wait_for(20)
    server.wait_for_event("worker_exit", 4, reason="scale")


def test_signals_add_and_remove_a_worker_and_promote(server):
    for number, count in ((signal.SIGTTIN, 3), (signal.SIGTTOU, 2), (signal.SIGTTOU, 1)):
        server.signal(number)
        server.wait_until(lambda status, count=count: len(status["workers"]) == count)
    server.signal(signal.SIGTTOU)
    server.signal(signal.SIGUSR2)
    assert len(server.wait_for_rest(generation=1)["workers"]) == 1


def test_the_worker_with_the_most_requests_is_promoted(server):
    idler = server.begin()
    busiest = {server.facts()["pid"] for _ in range(5)}
    idler.finish()
    server.wait_for_rest()
    server.command("promote")
    assert {e.pid for e in server.journal("before_fork") if e.id is not None} == busiest


def test_a_marked_worker_is_passed_over(server):
    clean = server.begin()
    for _ in range(3):
        server.facts("/mark")
    clean.finish()
    server.wait_for_rest()
    server.command("promote")
    assert [e.pid for e in server.journal("before_fork") if e.id is not None] == [clean.pid]


def test_there_is_one_promotion_at_a_time(start):
    server = start({"refork": {"after": [1, "stop"]}}, files={"fault.after_worker_fork": "wait 1"})
    together = [server.begin(), server.begin()]
    for call in together:
        call.open_gate()
    server.wait_for_event("refork")
    refused = server.command("promote", check=False)
    assert refused.returncode != 0
    assert refused.stderr
    server.mend("after_worker_fork")
    assert server.wait_for_rest(generation=1)["generation"] == 1
    assert len(server.journal("after_mold_fork", generation=1)) == 1


@pytest.mark.parametrize(("workers", "surge"), [(1, 1), (6, 2)])
def test_a_roll_starts_replacements_first_and_few_at_a_time(start, workers, surge):
    """By a reload, since this app's hooks keep a promoted worker from serving on."""
    config = {"workers": workers, "refork": {"max_surge": surge}, "warmup": {"live": "off"}}
    server = start(config)
    before = server.worker_pids()
    server.plant("after_worker_ready", "wait")
    with Load(server.address) as load:
        server.signal(signal.SIGHUP)
        wait_until(lambda: len(server.journal("after_worker_ready")) > workers)
        load.wait_for(50)
        assert server.worker_pids() == before
        assert len(server.journal("after_worker_fork")) <= workers + surge
        server.mend("after_worker_ready")
        server.wait_for_event("reload", outcome="done")
    server.wait_for_rest()
    assert server.fewest_workers() >= workers


def test_with_no_surge_a_worker_leaves_first_and_no_request_is_lost(start):
    server = start({"workers": 1, "refork": {"max_surge": 0}})
    with Load(server.address) as load:
        load.wait_for(10)
        server.command("promote")
        load.wait_for(10)
    order = [(e.event, e.generation) for e in server.journal()]
    assert order.index(("before_worker_exit", 0)) < order.index(("after_worker_fork", 1))
