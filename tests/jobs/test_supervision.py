"""Job processes are supervised like workers. These are executed commands, beside a Rust app."""

import contextlib
import os
import signal
import sys

import pytest

from jobs.job_steps import lines, pids, running
from support import Client, is_alive, wait_until
from support.conformance import RUST, AppServer
from support.steps import open_gate, promote, stop

# It takes until the gate opens to finish.
SLOW = """
echo start >> life
trap 'until [ -e gate.finish ]; do sleep 0.05; done; echo end >> life; exit' TERM
while true; do sleep 0.05; done
"""


@pytest.fixture
def start():
    with contextlib.ExitStack() as servers:
        yield lambda jobs, **config: servers.enter_context(
            AppServer(RUST, {"jobs": jobs, **config}, files={"slow.sh": SLOW})
        )


def test_one_is_killed_by_number_name_or_pid_and_replaced(start):
    server = start({"mail": {"run": "sleep 600", "count": 2}, "clock": "sleep 600"})
    for index, target in ((2, "mail.1"), (0, "clock"), (1, None)):
        before = pids(server, 3)
        server.command("kill", target or f"pid:{before[index]}")
        assert not is_alive(before[index])
        kept = [old == new for old, new in zip(before, pids(server, 3), strict=True)]
        assert kept == [place != index for place in range(3)]
    assert [job["restarts"] for job in running(server, 3)] == [1, 1, 1]
    assert "2 processes" in server.command("kill", "mail", check=False).stderr


def test_they_are_in_the_status_and_the_metrics(start):
    server = start({"mail": "sleep 600"}, metrics={"listen": "127.0.0.1:0"})
    os.kill(*pids(server), signal.SIGKILL)
    server.wait_for_event("job_started", 2)
    job = server.wait_until(lambda status: status["jobs"][0]["pss_bytes"] and status["jobs"][0])
    assert (job["name"], job["restarts"], job["forked"]) == ("mail", 1, False)
    assert "mail.0" in server.command("status").stdout
    with Client(server.status()["metrics_listen"]) as client:
        metrics = client.get("/metrics").text
    assert 'refork_job_restarts_total{name="mail"} 1\n' in metrics
    assert 'refork_job_processes{name="mail",state="running"} 1.0\n' in metrics


def test_a_scheduler_never_runs_twice_at_once_even_when_renamed(start):
    server = start({"clock": "sh slow.sh"})
    lines(server, "life")
    [old] = pids(server)
    promote(server)
    assert pids(server) == [old]
    server.config["jobs"] = {"scheduler": "sh slow.sh"}
    server.configure({})
    server.command("reload")
    states = {job["name"]: job["state"] for job in server.status()["jobs"]}
    assert states == {"clock": "stopping", "scheduler": "waiting"}
    open_gate(server, "finish")
    assert lines(server, "life", 3) == ["start", "end", "start"]


def test_a_stop_waits_for_a_job_until_its_own_time_is_up(start):
    jobs = {
        "patient": {"run": "sh slow.sh", "timeouts": {"shutdown": "5m"}},
        "hasty": {"run": "sh slow.sh", "timeouts": {"shutdown": "2s"}},
    }
    server = start(jobs, timeouts={"shutdown": "100ms"})
    lines(server, "life", 2)
    server.signal(signal.SIGTERM)
    server.wait_for_event("job_timeout", job="hasty")
    server.wait_for_event("job_exit", job="hasty")
    open_gate(server, "finish")
    assert server.wait_for_exit() == 0
    assert lines(server, "life") == ["start", "start", "end"]


def test_only_a_second_interrupt_kills_a_job(start):
    server = start({"mail": {"run": "sh slow.sh", "timeouts": {"shutdown": "5m"}}})
    lines(server, "life")
    server.signal(signal.SIGINT)
    server.wait_for_event("worker_exit", 2)
    assert [job["state"] for job in server.status()["jobs"]] == ["stopping"]
    server.signal(signal.SIGINT)
    server.wait_for_exit()
    assert server.wait_for_event("job_exit")["status"] == "SIGKILL"


def test_one_that_is_past_its_memory_limit_is_replaced_with_its_children_counted(start):
    grows = "import os, time; os.fork() and os.wait(); heap = b'x' * 2**26; time.sleep(600)"
    run = f'{sys.executable} -c "{grows}"'
    server = start({"leak": {"run": run, "limits": {"worker_memory": "32MiB"}}})
    pid = server.wait_for_event("job_memory", job="leak")["pid"]
    assert server.wait_for_event("job_exit", pid=pid)["reason"] == "memory"
    server.wait_for_event("job_started", 2)


def test_a_missing_program_is_named_and_the_web_workers_serve_on(start):
    server = start({"mail": "no-such-program --now"})
    error = server.wait_until(lambda status: status["jobs"][0]["error"])
    assert "no-such-program" in error
    assert server.get().status == 200


def test_a_server_can_have_jobs_alone(start):
    server = start({"mail": "sleep 600"}, workers=0)
    [old] = pids(server)
    assert (server.status()["listen"], server.worker_pids()) == ([], [])
    server.command("reload")
    wait_until(lambda: pids(server) != [old])
    stop(server)


def test_no_part_of_a_command_outlives_a_killed_monitor(start):
    server = start({"deaf": "sh slow.sh"})
    lines(server, "life")
    server.signal(signal.SIGKILL)
    server.close()  # It fails if any process stays.
