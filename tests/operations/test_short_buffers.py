"""Replies, when a worker's socket buffer is small or the kernel is short of memory."""

import contextlib
import ctypes
import os
import socket
import subprocess
from pathlib import Path

import pytest

from support import APPS, Server, runtimes, wait_until
from support.conformance import RUST, AppServer

PIDFD_GETFD = 438
APP = APPS / "short_buffers"
SUBJECTS = {
    "ruby": (APP / "config.ru", runtimes.RUBY, {}),
    "python": ("app:application", runtimes.PYTHON, {"env": {"PYTHONPATH": str(APP)}}),
    "asgi": ("app:asgi", runtimes.PYTHON_NEWEST, {"env": {"PYTHONPATH": str(APP)}}),
}


@pytest.fixture(params=SUBJECTS)
def server(request):
    app, runtime, config = SUBJECTS[request.param]
    with Server(app, {"workers": 1, **config}, runtime=runtime) as server:
        workers = server.worker_pids()
        yield server
        assert server.worker_pids() == workers


def assert_bodies_arrive_whole(server):
    for way in ("whole", "closing", "stream"):
        for size in (5, 5000, 160_000, 400_000):
            response = server.get(f"/{way}/{size}")
            assert (response.status, response.body) == (200, b"01234" * (size // 5))
            assert way != "whole" or response.headers["Content-Length"] == str(size)


@contextlib.contextmanager
def every_other_send_refused(server):
    """Has strace fail the worker's sends on its sockets with ENOBUFS."""
    [pid] = server.worker_pids()
    targets = (str(fd.readlink()) for fd in Path(f"/proc/{pid}/fd").iterdir())
    paths = [f"--trace-path={target}" for target in targets if target.startswith("socket:")]
    trace = server.directory / "trace"
    inject = "--inject=write,sendto,sendmsg:error=ENOBUFS:when=1+2"
    with subprocess.Popen(["strace", "-qq", "-o", trace, inject, *paths, "-p", str(pid)]) as strace:
        try:
            status = Path(f"/proc/{pid}/status")
            wait_until(lambda: f"TracerPid:\t{strace.pid}\n" in status.read_text(), "strace")
            wait_until(lambda: server.get("/whole/5") and trace.read_text(), "a traced call")
            yield
            # A send that strace has begun to fail gets ENOSYS if strace leaves before its end.
            server.wait_until(lambda status: status["workers"][0]["state"] == "idle")
        finally:
            strace.terminate()
    assert "ENOBUFS" in trace.read_text()


def test_a_body_is_sent_in_pieces_that_fit(server):
    assert server.get("/shrink/0").status == 200
    assert_bodies_arrive_whole(server)


def test_a_head_that_does_not_fit_gives_a_500_and_names_the_cause(server):
    server.get("/shrink/0")
    assert server.get("/head/20000").status == 500
    assert "socket buffer" in server.wait_for_event("app")["message"]
    assert server.get("/hints/20000").status == 200


def test_a_long_report_is_cut_to_fit(server):
    server.get("/shrink/0")
    assert server.get("/raise/50000").status == 500
    assert "é01234" in server.wait_for_event("app")["message"]


def test_a_report_is_sent_again_after_enobufs(server):
    with every_other_send_refused(server):
        for count in (1, 2):
            assert server.get("/raise/5").status == 500
            server.wait_for_event("app", count)


def test_the_rust_mold_copes_with_both():
    with AppServer(RUST, {"workers": 1}) as server:
        [pid] = server.worker_pids()
        process = os.pidfd_open(pid)
        for path in [path for path in Path(f"/proc/{pid}/fd").iterdir() if path.is_socket()]:
            copy = ctypes.CDLL(None).syscall(PIDFD_GETFD, process, int(path.name), 0)
            with socket.socket(fileno=copy) as channel:
                channel.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 0)
        os.close(process)
        with every_other_send_refused(server):
            for size in (5, 5000, 160_000, 400_000):
                assert len(server.get(f"/bytes?size={size}").body) == size
            assert server.get("/raise").status == 500
            server.wait_for_event("app")
        assert server.worker_pids() == [pid]


def test_a_reply_is_sent_again_after_enobufs(server):
    with every_other_send_refused(server):
        assert_bodies_arrive_whole(server)
