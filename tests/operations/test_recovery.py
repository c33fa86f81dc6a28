"""Whatever dies or fails, the server goes on; and if the monitor dies, nothing does."""

import contextlib
import os
import resource
import signal
import socket
import time

import pytest

from support import Load, is_alive, wait_until
from support.conformance import PYTHON, RUBY, RUST
from support.processes import stat


@pytest.mark.parametrize(("after", "boots"), [([1_000_000], 1), ("off", 2)])
def test_a_lost_mold_is_replaced_from_a_worker_or_without_reforks_by_a_boot(start, after, boots):
    server = start({"refork": {"after": after}})
    with Load(server.address) as load:
        load.wait_for(20)
        old = server.status()["mold"]["pid"]
        os.kill(old, signal.SIGKILL)
        server.wait_for_event("mold_exit", pid=old)
        assert server.wait_for_full_strength()["mold"]["pid"] != old
        load.wait_for(20)
    assert len(server.journal("boot")) == boots


def test_orders_that_a_dying_mold_left_unanswered_are_given_again(server):
    mold = server.status()["mold"]["pid"]
    server.plant("before_fork", "wait")
    server.signal(signal.SIGTTIN)
    wait_until(lambda: len(server.journal("before_fork", pid=mold)) == 3)
    os.kill(mold, signal.SIGKILL)
    server.mend("before_fork")
    assert len(server.wait_for_rest()["workers"]) == 3


def test_with_the_mold_and_every_worker_gone_the_app_boots_again(server):
    server.kill_everything()
    server.facts()
    server.wait_for_rest()
    assert len(server.journal("boot")) == 2


@pytest.mark.parametrize("fault", ["raise", "exit", "wait"])
@pytest.mark.parametrize("hook", ["before_fork", "after_mold_fork", "after_worker_fork"])
def test_a_promotion_that_goes_wrong_leaves_the_old_mold_in_service(start, hook, fault):
    server = start({"timeouts": {"spawn": "1s" if fault == "wait" else "60s"}})
    mold = server.status()["mold"]["pid"]
    with Load(server.address, pause=0.01) as load:
        # In generation 0, `before_fork` also runs in the mold, which must be able to fork again.
        server.plant(hook, f"{fault} worker" if hook == "before_fork" else f"{fault} 1")
        result = server.command("promote", check=False)
        server.mend(hook)
        assert result.returncode != 0
        assert fault != "raise" or f"planted failure in {hook}" in result.stderr
        load.wait_for(10)
    status = server.wait_for_rest()
    assert (status["mold"]["pid"], status["generation"]) == (mold, 0)
    assert server.events("promotion_failed") or server.events("undone")
    server.command("promote")
    assert server.facts()["generation"] == 1


def test_a_failed_automatic_promotion_is_tried_again_later(start):
    server = start({"refork": {"after": [3, "stop"]}}, files={"fault.after_mold_fork": "raise 1"})
    with Load(server.address, pause=0.02, clients=1):
        server.wait_for_event("promotion_failed")
        server.mend("after_mold_fork")
        server.wait_for_full_strength(generation=1)


def test_a_child_that_never_gets_ready_is_killed_and_its_place_filled(start):
    server = start({"timeouts": {"spawn": "1s"}})
    server.plant("after_worker_fork", "wait")
    server.signal(signal.SIGTTIN)
    stuck = server.wait_for_entry("after_worker_fork", id=2).pid
    assert server.exit_reason(stuck) == "spawn_failed"
    server.mend("after_worker_fork")
    assert len(server.wait_for_rest()["workers"]) == 3


def assert_backs_off(server, attempts):
    """Watches a worker fail to start for a while, as the one that is left serves on."""
    os.kill(server.worker_pids()[0], signal.SIGKILL)
    server.wait_for_event("spawn_failed")
    started = time.monotonic()
    with Load(server.address, seconds=1.5, clients=1, pause=0.02) as load:
        load.join()
    assert 1 <= attempts() <= 10 + 2 * (time.monotonic() - started)
    assert load.results


@pytest.mark.parametrize("hook", ["before_fork", "after_worker_fork"])
def test_a_hook_that_always_fails_is_retried_with_back_off(server, hook):
    server.plant(hook, "raise")
    assert_backs_off(server, lambda: len(server.journal(hook)) - 2)
    assert f"planted failure in {hook}" in str(server.events("spawn_failed"))
    server.mend(hook)
    server.wait_for_rest()


@pytest.mark.parametrize("subject", [RUST, RUBY, PYTHON], ids=str)
def test_a_fork_that_fails_for_lack_of_memory_is_retried_with_back_off(start, subject):
    # Each process may fork twice, which gives the mold its first two workers.
    inject = ["-e", "trace=clone", "-e", "inject=clone:error=ENOMEM:when=3+"]
    server = start({}, subject, prefix=["strace", "-Df", "--seccomp-bpf", "-o/dev/null", *inject])
    assert_backs_off(server, lambda: len(server.events("spawn_failed")))
    assert "Cannot allocate memory" in str(server.events("spawn_failed"))


def test_a_mold_with_no_descriptors_left_is_retried_with_back_off(server):
    mold = server.status()["mold"]["pid"]
    limit = resource.prlimit(mold, resource.RLIMIT_NOFILE)
    resource.prlimit(mold, resource.RLIMIT_NOFILE, (1, limit[1]))
    assert_backs_off(server, lambda: len(server.events("spawn_failed")))
    with contextlib.suppress(ProcessLookupError):  # The monitor may have made another mold.
        resource.prlimit(mold, resource.RLIMIT_NOFILE, limit)
    server.wait_for_rest()


def test_a_server_whose_workers_can_never_start_exits_with_the_cause(start):
    server = start(files={"fault.after_worker_fork": "raise"}, wait=False)
    assert server.wait_for_exit() != 0
    assert "planted failure in after_worker_fork" in server.logs()


def test_a_boot_that_hangs_ends_at_its_deadline(start):
    server = start({"timeouts": {"boot": "300ms"}}, files={"fault.boot": "wait"}, wait=False)
    assert server.wait_for_exit() != 0
    assert "timeouts.boot" in server.logs()


def test_an_exit_hook_that_hangs_is_cut_short(start):
    server = start({"timeouts": {"exit": "300ms"}}, files={"fault.before_worker_exit": "wait"})
    pid = server.worker_pids()[0]
    server.command("kill", pid)
    assert not is_alive(pid)


@pytest.mark.parametrize("subject", [RUST, RUBY, PYTHON], ids=str)
def test_killing_the_monitor_leaves_no_process_and_frees_the_port(start, subject):
    server = start({"env": {"SERVICE": "1"}}, subject)
    server.command("promote")
    child = server.facts("/subprocess")["child"]
    server.begin()
    os.kill(server.begin().pid, signal.SIGSTOP)
    everyone = server.pids()
    assert child in everyone
    server.signal(signal.SIGKILL)
    wait_until(lambda: not any(map(is_alive, everyone)) and not server.pids())
    socket.create_server(("127.0.0.1", int(server.address.rpartition(":")[2]))).close()


def test_an_adopted_orphan_is_reaped_and_counts_for_nothing(server):
    before = server.worker_pids()
    orphan = server.facts("/orphan")["child"]
    wait_until(lambda: stat(orphan).parent == server.pid)
    os.kill(orphan, signal.SIGKILL)
    wait_until(lambda: not os.path.exists(f"/proc/{orphan}"))
    assert server.worker_pids() == before
    assert not server.events("worker_exit")


def test_the_service_worker_takes_no_request_follows_reloads_and_is_replaced(start):
    server = start({"workers": 1, "env": {"SERVICE": "1"}})
    server.wait_for_entry("before_service_worker_ready")
    first = server.wait_until(lambda status: status["service"])["pid"]
    server.command("reload")
    server.wait_for_event("service_exit", pid=first)
    second = server.wait_for_event("service_ready", 2)["pid"]
    assert [entry.event for entry in server.journal(pid=first)][1:] == [
        "before_service_worker_exit"
    ]
    os.kill(second, signal.SIGKILL)
    server.wait_until(lambda status: status["service"] and status["service"]["pid"] != second)
    assert server.facts()["pid"] in server.worker_pids()
