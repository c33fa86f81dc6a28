"""What a fork would lose or break stops it, unless it comes back or the user allows it."""

import os

import pytest

from fork_safety.promotions import refuse_promotion
from support.python_apps import findings, lines, probe, run

START_THREAD = """
    import threading, time
    threading.Thread(target=time.sleep, args=[1000], name="reporter", daemon=True).start()
"""


def test_a_thread_that_would_be_lost_stops_the_promotion_and_is_reported_once():
    with probe() as server:
        for _ in range(2):
            run(server, START_THREAD)
            assert "reporter" in refuse_promotion(server)
        (event,) = server.events("finding")
        assert (event["kind"], event["subject"], event["blocks"]) == ("thread", "reporter", True)
        assert "after_worker_fork" in event["fix"]


def test_threads_can_be_ignored_and_subprocesses_kept():
    config = {"fork_safety": {"threads": "ignore", "subprocesses": "keep"}}
    with probe(config, boot="from subprocess import PIPE, Popen") as server:
        run(server, START_THREAD)
        run(server, "global cat; cat = Popen('cat', stdin=PIPE, stdout=PIPE, bufsize=0)")
        server.command("promote")
        assert run(server, "cat.stdin.write(b'a'); result = cat.stdout.read(1).decode()") == "a"
        assert [(it["kind"], it["blocks"]) for it in server.status()["findings"]] == [
            ("thread", False)
        ]


def test_a_thread_that_a_hook_starts_comes_back():
    hooks = f"def after_worker_fork(server, worker):{START_THREAD}"
    with probe(hooks=hooks) as server:
        server.command("promote")
        assert server.status()["findings"] == []


def test_a_thread_that_is_started_again_when_the_pid_changes_comes_back():
    boot = """
        import functools, threading, time

        @functools.cache
        def reporter(pid):
            threading.Thread(target=time.sleep, args=[1000], daemon=True).start()

        def report():
            reporter(os.getpid())

        report()
    """
    with probe(boot=boot) as server:
        run(server, "report()")
        server.command("promote")
        assert not any(each["blocks"] for each in server.status()["findings"])


def test_a_worker_that_proc_does_not_show_is_not_promoted():
    unprivileged = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] * (os.geteuid() == 0)
    with probe(prefix=unprivileged) as server:
        run(server, "__import__('ctypes').CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE")
        refuse_promotion(server)
        assert findings(server, "unseen")


def test_a_thread_started_at_boot_is_reported():
    with probe(boot=START_THREAD) as server:
        assert [each["subject"] for each in findings(server, "thread")] == ["reporter"]


@pytest.mark.parametrize(
    "lock",
    [
        "held = sqlite3.connect('data'); held.executescript('PRAGMA journal_mode=WAL; VACUUM')",
        "held = open('data', 'w'); fcntl.flock(held, fcntl.LOCK_EX)",
    ],
    ids=["sqlite", "flock"],
)
def test_a_file_lock_stops_the_promotion_and_is_reported_by_its_path(lock):
    with probe(boot="import fcntl, sqlite3") as server:
        run(server, f"global held; {lock}")
        refuse_promotion(server)
        subjects = [each["subject"] for each in findings(server, "lock")]
        assert str(server.directory / "data") in subjects


def test_at_fork_callbacks_run_with_no_thread_of_reforks_alive():
    boot = """
        import threading

        def note(when):
            with open("forks", "a") as file:
                print(when, threading.active_count(), file=file)

        os.register_at_fork(before=lambda: note("before"), after_in_child=lambda: note("child"))
    """
    with probe({"threads": 4}, boot=boot) as server:
        (server.directory / "forks").unlink()
        server.command("promote")
        assert set(lines(server, "forks")) == {"before 1", "child 1"}
