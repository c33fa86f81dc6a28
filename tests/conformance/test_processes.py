"""Hooks, titles, signals, crashes and timeouts."""

import contextlib
import ctypes
import os
import signal
from pathlib import Path

from support import is_alive, wait_until
from support.processes import stat

PTRACE_SEIZE, PTRACE_INTERRUPT, WAIT_ALL = 0x4206, 0x4207, 0x40000000


def title(pid):
    return Path(f"/proc/{pid}/cmdline").read_bytes().rstrip(b"\0 ").decode()


def hooks_of(server, pid):
    return [entry.event for entry in server.journal(pid=pid) if entry.event != "ran"]


def test_hooks_run_in_order_and_once_in_each_process(start):
    server = start({"env": {"SERVICE": "1"}})
    first = server.wait_until(lambda status: status["service"] and status)
    server.wait_for_entry("before_service_worker_ready")
    server.facts()
    server.command("promote")
    second = server.wait_for_rest(generation=1)
    server.command("stop")
    assert server.wait_for_exit() == 0

    started, ended = ["after_worker_fork", "after_worker_ready"], ["before_worker_exit"]
    promoted = [*started, "after_request_complete", "before_fork", *ended]
    assert hooks_of(server, first["workers"][0]["pid"]) == promoted
    assert hooks_of(server, second["workers"][0]["pid"]) == started + ended
    booted = ["boot", "after_mold_fork", "before_fork", "before_fork"]
    assert hooks_of(server, first["mold"]["pid"]) == booted
    assert hooks_of(server, second["mold"]["pid"])[:2] == ["after_mold_fork", "before_fork"]
    service = ["before_service_worker_ready", "before_service_worker_exit"]
    assert hooks_of(server, first["service"]["pid"]) == service
    identities = [(e.id, e.generation) for e in server.journal("before_worker_exit")]
    assert identities == [(0, 0), (0, 1)]
    assert [entry.generation for entry in server.journal("after_mold_fork")] == [0, 1]


def test_a_boot_failure_ends_the_server_with_the_apps_error(start):
    server = start(files={"fault.boot": "raise"}, wait=False)
    assert server.wait_for_exit() != 0
    assert "planted failure in boot" in server.logs()


def test_the_client_does_not_wait_for_the_hook_after_its_request(server):
    server.plant("after_request_complete", "wait")
    try:
        assert server.send("/").status() == 200
    finally:
        server.mend("after_request_complete")


def test_a_failing_hook_after_a_request_is_logged_and_costs_nothing(server):
    server.plant("after_request_complete", "raise")
    try:
        pid = server.facts()["pid"]
        wait_until(lambda: "planted failure in after_request_complete" in str(server.events("app")))
    finally:
        server.mend("after_request_complete")
    assert server.facts()["pid"] == pid


def test_every_process_is_the_monitors_child_and_shows_its_role(server):
    server.command("promote")
    status = server.wait_for_rest()
    mold, worker, generation = status["mold"], status["workers"][0], status["generation"]
    assert title(mold["pid"]).startswith(f"refork mold gen {generation}")
    assert title(worker["pid"]).startswith(f"refork worker 0 gen {generation}")
    assert stat(mold["pid"]).parent == stat(worker["pid"]).parent == server.pid


def test_forks_of_one_mold_draw_different_random_numbers(server):
    server.facts()
    server.command("promote")
    numbers = set()
    for _ in range(3):
        numbers.add(server.facts()["random"])
        server.command("kill", 0)
    assert len(numbers) == 3


def test_a_signalled_worker_finishes_its_request_and_is_replaced(server):
    for number in (signal.SIGTERM, signal.SIGQUIT, signal.SIGINT):
        call = server.begin()
        os.kill(call.pid, number)
        os.kill(call.pid, number)
        server.wait_until(lambda s, old=call.pid: [w for w in s["workers"] if w["pid"] != old])
        call.finish()
        assert server.exit_reason(call.pid) == "signal"
        assert hooks_of(server, call.pid).count("before_worker_exit") == 1


def test_a_signalled_mold_is_replaced(server):
    old = server.status()["mold"]["pid"]
    os.kill(old, signal.SIGTERM)
    server.wait_for_event("mold_exit", pid=old)
    assert server.wait_for_rest()["mold"]["pid"] != old
    assert server.get().status == 200


def test_a_subprocess_of_the_app_holds_no_channel_and_dies_of_term(server):
    child = server.facts("/subprocess")["child"]
    wait_until(lambda: Path(f"/proc/{child}/comm").read_text() == "sleep\n")
    assert not [fd for fd in Path(f"/proc/{child}/fd").iterdir() if fd.is_socket()]
    os.kill(child, signal.SIGTERM)
    wait_until(lambda: not is_alive(child))


def test_a_crash_fails_the_running_request_and_never_repeats_it(server):
    call = server.begin()
    os.kill(call.pid, signal.SIGKILL)
    assert call.status() == 502
    assert server.exit_reason(call.pid) == "crash"
    assert server.facts()["pid"] != call.pid
    assert len(call.noted("ran")) == 1


@contextlib.contextmanager
def frozen_then_killed(pid):
    """Halts a process as a debugger does, which unlike SIGSTOP its parent does not see."""
    ptrace = ctypes.CDLL(None, use_errno=True).ptrace
    threads = sorted(map(int, os.listdir(f"/proc/{pid}/task")), key=lambda tid: tid == pid)
    for thread in threads:
        for request in (PTRACE_SEIZE, PTRACE_INTERRUPT):
            assert ptrace(request, thread, None, None) == 0, os.strerror(ctypes.get_errno())
        os.waitpid(thread, WAIT_ALL)
    try:
        yield
    finally:
        os.kill(pid, signal.SIGKILL)
        for thread in threads:
            os.waitpid(thread, WAIT_ALL)


def test_a_request_that_a_crashed_worker_had_not_read_goes_to_another(server):
    [pid] = server.worker_pids()
    with frozen_then_killed(pid):
        call = server.send("/")
        # A fiber worker is soon seen to be blocked, and loses the request even before it dies.
        server.wait_until(lambda s: s["workers"][0]["state"] in ("busy", "blocked"))
    assert call.finish()["pid"] != pid
    assert len(call.noted("ran")) == 1


def test_a_timeout_gives_504_and_a_backtrace_unless_the_deadline_was_extended(start, subject):
    server = start({"workers": 2, "timeouts": {"request": "1s", "cleanup": "60s"}})
    patient = server.begin("/wait?extend=120")
    stuck = server.begin()
    assert stuck.status() == 504
    timeout = server.wait_for_event("request_timeout")
    assert (timeout["method"], timeout["path"].partition("?")[0]) == ("POST", "/wait")
    wait_until(lambda: any("wait_for_gate" in e["backtrace"] for e in server.events("backtrace")))
    if subject.language != "rust":
        server.wait_for_entry("after_worker_timeout", pid=stuck.pid)
    patient.finish()
    stuck.open_gate()
    assert server.exit_reason(stuck.pid) == "timeout"
    assert len(stuck.noted("ran")) == 1
