"""What hooks are given, and where a timed-out request stands."""

import json

import pytest

from support import runtimes, wait_until
from support.python_apps import lines, probe, run

TIMEOUT_HOOK = """
    import json

    def after_worker_timeout(server, worker, info):
        with open("timeouts", "a") as file:
            print(json.dumps([info.environ["PATH_INFO"], info.backtrace]), file=file)
"""


def test_hooks_know_their_process_and_can_log():
    hooks = """
        import os

        def describe(server, process):
            assert process.pid == os.getpid()
            server.logger.warning("%s of generation %d", process.nr, process.generation)

        after_mold_fork = after_worker_ready = describe
    """
    with probe({"workers": 2}, hooks=hooks) as server:
        server.command("promote")
        expected = [f"{nr} of generation {n}" for nr in (0, 1, None) for n in (0, 1)]
        server.wait_for_event("app", len(expected))
        assert sorted(event["message"] for event in server.events("app")) == expected


@pytest.mark.parametrize("parameters", ["server", "server, worker"])
def test_before_fork_takes_the_worker_or_not(parameters):
    with probe(hooks=f"def before_fork({parameters}): server.logger.info('forking')") as server:
        assert server.wait_for_event("app")["message"].endswith("forking")


def test_a_failing_request_hook_costs_no_request():
    hooks = """
        def after_request_complete(server, worker, environ):
            raise RuntimeError(environ["note"])
    """
    with probe(hooks=hooks) as server:
        pids = {run(server, "environ['note'] = 'seen'; result = os.getpid()") for _ in range(2)}
        assert len(pids) == 1
        assert "RuntimeError: seen" in server.wait_for_event("app", 2)["backtrace"]


@pytest.mark.parametrize("threads", [1, 2])
def test_a_timeout_shows_the_apps_stack_and_runs_the_hook(threads):
    config = {"threads": threads, "timeouts": {"request": "500ms", "cleanup": "30s"}}
    with probe(config, hooks=TIMEOUT_HOOK) as server:
        code = b"def stuck(): __import__('time').sleep(100)\nstuck()"
        assert server.post("/slow", code).status == 504
        backtrace = server.wait_for_event("backtrace")["backtrace"]
        assert "in stuck" in backtrace
        assert "<refork>" not in backtrace
        assert "threading" not in backtrace
        (seen,) = wait_until(lambda: lines(server, "timeouts"), "the hook")
        assert json.loads(seen) == ["/slow", backtrace]


@pytest.mark.parametrize("runtime", [runtimes.PYTHON_OLDEST, runtimes.PYTHON_NEWEST], ids=str)
def test_a_timeout_inside_native_code_still_shows_the_stack(runtime):
    boot = """
        import sqlite3

        def wait_for_lock():
            first, second = (sqlite3.connect("db", timeout=100) for _ in range(2))
            first.execute("BEGIN EXCLUSIVE")
            second.execute("BEGIN EXCLUSIVE")
    """
    config = {"timeouts": {"request": "1s", "cleanup": "1s"}}
    with probe(config, boot=boot, runtime=runtime) as server:
        assert server.post("/", b"wait_for_lock()").status == 504
        assert "wait_for_lock" in server.wait_for_event("backtrace")["backtrace"]


def test_a_request_can_extend_its_deadline():
    with probe({"timeouts": {"request": "1s"}}) as server:
        code = "environ['refork.extend_deadline'](60); __import__('time').sleep(1.5); result = 1"
        assert run(server, code) == 1
