"""The monitor's signals, when they are sent to its other processes too, as `pkill` does."""

import contextlib
import os
import signal
import threading
from pathlib import Path

import pytest

from support import is_alive, runtimes, wait_until
from support.conformance import MODES, PYTHON, RUBY, AppServer

STEERING = (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTTIN, signal.SIGTTOU)

# Each handles USR1, and answers a request by forking a child that sleeps.
FORKING_APPS = {
    "ruby": """
        trap("USR1") { File.write("handled.#{Process.pid}", "") }
        child = -> { fork { File.write("up.#{Process.pid}", "") && sleep } }
        run ->(_) { [200, {}, [child.call.to_s]] }
    """,
    "python": """
import os, pathlib, signal, time
signal.signal(signal.SIGUSR1, lambda *_: pathlib.Path(f"handled.{os.getpid()}").touch())
def application(environ, start_response):
    if not (child := os.fork()):
        pathlib.Path(f"up.{os.getpid()}").touch()
        time.sleep(600)
    start_response("200 OK", [])
    return [b"%d" % child]
""",
}


def signal_children(server):
    for pid in set(server.pids()) - {server.pid}:
        with contextlib.suppress(ProcessLookupError):
            for number in (*STEERING, signal.SIGWINCH):
                os.kill(pid, number)


@contextlib.contextmanager
def barrage(server):
    over = threading.Event()

    def fire():
        while not over.wait(0.001):
            signal_children(server)

    thread = threading.Thread(target=fire)
    thread.start()
    try:
        yield
    finally:
        over.set()
        thread.join()


def complaints(server):
    return [event for event in server.events() if event["level"] in ("warn", "error")]


@pytest.mark.parametrize("subject", MODES, ids=str)
def test_no_request_fails_and_no_process_ends_also_across_forks(subject):
    with AppServer(subject, {"workers": 1, "env": {"SERVICE": "1"}}) as server:
        server.wait_for_entry("before_service_worker_ready")
        before, call = server.pids(), server.begin()
        with barrage(server):
            signal_children(server)
            call.finish()
            assert server.pids() == before
            server.command("scale", 3)
            server.command("promote")
            server.wait_for_rest(generation=1)
            server.facts()
        assert complaints(server) == []


@pytest.mark.parametrize("subject", MODES, ids=str)
def test_a_boot_goes_on(subject):
    with AppServer(subject, {"workers": 1}, files={"fault.boot": "wait"}, wait=False) as server:
        mold = server.wait_for_entry("boot").pid
        signal_children(server)
        server.mend("boot")
        assert server.wait_for_full_strength()["mold"]["pid"] == mold


@pytest.mark.parametrize("subject", [RUBY, PYTHON], ids=str)
def test_an_interpreter_that_is_still_starting_goes_on(subject):
    with AppServer(subject, {"workers": 1}) as server:
        with barrage(server):
            server.command("reload")
        assert complaints(server) == []


@pytest.mark.parametrize("subject", MODES, ids=str)
def test_a_subprocess_has_the_default_dispositions(subject):
    with AppServer(subject, {"workers": 1}) as server:
        child = server.facts("/subprocess")["child"]
        wait_until(lambda: Path(f"/proc/{child}/comm").read_text() == "sleep\n")
        status = Path(f"/proc/{child}/status").read_text().splitlines()
        masks = [int(line.split()[1], 16) for line in status if line[:6] in ("SigBlk", "SigIgn")]
        assert [number for number in STEERING if (masks[0] | masks[1]) >> (number - 1) & 1] == []


@pytest.mark.parametrize(
    ("language", "app", "file", "runtime"),
    [
        ("ruby", "config.ru", "config.ru", runtimes.RUBY),
        ("python", "app:application", "app.py", runtimes.PYTHON),
    ],
    ids=["ruby", "python"],
)
def test_the_apps_handler_is_kept_and_its_fork_has_the_other_defaults(
    serve, language, app, file, runtime
):
    server = serve(app, {"workers": 1}, runtime=runtime, files={file: FORKING_APPS[language]})
    server.command("promote")
    status = server.wait_for_full_strength(generation=1)
    child = int(server.get().text)
    wait_until((server.directory / f"up.{child}").exists, "the child to start")
    for pid in (status["mold"]["pid"], status["workers"][0]["pid"], child):
        os.kill(pid, signal.SIGUSR1)
        wait_until((server.directory / f"handled.{pid}").exists, f"the handler in {pid}")
    os.kill(child, signal.SIGHUP)
    wait_until(lambda: not is_alive(child), "the child to die")
