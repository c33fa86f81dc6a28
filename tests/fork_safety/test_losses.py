"""What a fork loses or breaks is reported, and unsafe libraries stop it."""

import shutil
import subprocess

import pytest

from fork_safety.promotions import refuse_promotion
from python.apps import findings, lines, probe, run

START_THREAD = """
    import threading, time
    threading.Thread(target=time.sleep, args=[1000], name="reporter", daemon=True).start()
"""


def test_a_lost_thread_is_reported_once_and_blocks_nothing():
    with probe() as server:
        for _ in range(2):
            run(server, START_THREAD)
            server.command("promote")
        server.wait_for_event("rolled", 2)
        (event,) = server.events("finding")
        assert (event["kind"], event["subject"]) == ("thread", "reporter")
        assert "after_worker_fork" in event["fix"]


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
def test_a_file_lock_is_reported_by_its_path(lock):
    with probe(boot="import fcntl, sqlite3") as server:
        run(server, f"global held; {lock}")
        server.command("promote")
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


@pytest.fixture(scope="module")
def empty_library(tmp_path_factory):
    path = tmp_path_factory.mktemp("library") / "empty.so"
    subprocess.run(["cc", "-shared", "-x", "c", "/dev/null", "-o", path], check=True)
    return path


@pytest.mark.parametrize(
    ("name", "file"),
    [("grpc", "cygrpc.cpython-311-x86_64-linux-gnu.so"), ("libvips", "libvips.so.42")],
)
def test_an_unsafe_library_blocks_promotions_unless_allowed(empty_library, name, file):
    load = f"global library; library = __import__('ctypes').CDLL('./{file}')"
    with probe() as server:
        shutil.copy(empty_library, server.directory / file)
        run(server, load)
        assert name in refuse_promotion(server)
        (finding,) = findings(server, "library")
        assert (finding["subject"], finding["blocks"]) == (name, True)

        server.configure({"fork_safety": {"allow_libraries": [name]}})
        server.command("reload")
        run(server, load)
        server.command("promote")
        assert server.status()["generation"] == 1
