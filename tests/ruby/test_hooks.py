"""Hooks, with Pitchfork's names and arguments."""

import json

import pytest

from ruby.helpers import OLDEST_AND_NEWEST, RUBY_APPS, journal, words
from support import runtimes, wait_until


def start(serve, runtime=runtimes.RUBY, **config):
    config = {"workers": 1, "hooks": RUBY_APPS / "hooks.rb", **config}
    return serve(RUBY_APPS / "process.ru", config, runtime=runtime)


def calls(server, **fields):
    notes = [json.loads(line) for line in journal(server) if line.startswith("{")]
    return [note for note in notes if fields.items() <= note.items()]


@pytest.mark.parametrize("runtime", OLDEST_AND_NEWEST, ids=str)
def test_each_process_runs_its_hooks_in_order(serve, runtime):
    server = start(serve, runtime)
    status = server.wait_until(lambda status: status["service"] and status)
    worker = server.get().json()["pid"]
    server.command("promote")
    new_mold = server.status()["mold"]["pid"]
    server.command("stop")

    def hooks(pid):
        return [note["hook"] for note in calls(server, pid=pid)]

    assert hooks(worker) == [
        "after_worker_fork",
        "after_worker_ready",
        "after_request_complete",
        "before_fork",
        "before_worker_exit",
    ]
    (last,) = calls(server, pid=worker, hook="before_worker_exit")
    assert (last["nr"], last["generation"], last["requests"]) == (0, 0, 1)
    assert hooks(status["mold"]["pid"])[:2] == ["after_mold_fork", "before_fork"]
    assert calls(server, pid=new_mold, hook="after_mold_fork", role="mold", generation=1)
    service = hooks(status["service"]["pid"])
    assert service == ["before_service_worker_ready", "before_service_worker_exit"]
    assert "from a second hook" in words(server.events("app")[0])


def test_after_request_complete_may_fail_or_exit_at_no_cost_to_the_request(serve):
    server = start(serve)
    worker = server.get("/?raise").json()["pid"]
    wait_until(lambda: "planted hook failure" in str(server.events("app")), "the log")
    assert server.get("/?exit").json()["pid"] == worker
    wait_until(lambda: calls(server, pid=worker, hook="before_worker_exit"), "the exit hook")
    assert server.get().json()["pid"] != worker


@pytest.mark.parametrize("model", [{}, {"threads": 2}], ids=["single", "threads"])
def test_after_worker_timeout_sees_the_stuck_request(serve, model):
    server = start(serve, timeouts={"request": "500ms", "cleanup": "20s"}, **model)
    assert server.get("/wait/stuck").status == 504
    (call,) = wait_until(lambda: calls(server, hook="after_worker_timeout"), "the hook")
    assert (call["path"], call["tag"]) == ("/wait/stuck", "stuck")
    assert "wait_for_gate" in str(call["stack"])
    backtrace = server.wait_for_event("backtrace")["backtrace"]
    assert "wait_for_gate" in backtrace
    assert "(refork)" not in backtrace


def test_pitchforks_extend_deadline_gives_a_request_more_time(serve):
    server = start(serve, timeouts={"request": "1s"})
    assert server.get("/nap/1.5/60").status == 200
    assert server.get("/nap/0/-1").status == 500
