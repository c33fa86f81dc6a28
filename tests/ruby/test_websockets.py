"""Websockets, with a real client."""

import contextlib

import pytest
from websockets.exceptions import ConnectionClosed
from websockets.sync.client import connect

from ruby.helpers import OLDEST_AND_NEWEST, RUBY_APPS
from support import is_alive, wait_until
from support.steps import promote_and_retire


def open_socket(server, way):
    return connect(f"ws://{server.address}/{way}", proxy=None, open_timeout=30, ping_interval=None)


def echo(socket, text):
    socket.send(text)
    return socket.recv(timeout=30)


@pytest.mark.parametrize("runtime", OLDEST_AND_NEWEST, ids=str)
def test_websockets_outlive_a_roll(serve, runtime):
    server = serve(RUBY_APPS / "websocket.ru", {"workers": 1}, runtime=runtime)
    (old,) = server.worker_pids()
    with contextlib.ExitStack() as stack:
        ways = ("full", "partial", "streaming")
        sockets = [stack.enter_context(open_socket(server, way)) for way in ways]
        assert [echo(socket, "before") for socket in sockets] == [f"{old} before"] * 3
        promote_and_retire(server)
        assert server.get().json()["pid"] != old
        assert [echo(socket, "after") for socket in sockets] == [f"{old} after"] * 3
    wait_until(lambda: not is_alive(old), "the old worker to exit")


def test_the_next_mold_does_not_hold_a_dead_workers_websocket_open(serve):
    server = serve(RUBY_APPS / "websocket.ru", {"workers": 1}, runtime=OLDEST_AND_NEWEST[0])
    (old,) = server.worker_pids()
    with open_socket(server, "full") as socket:
        server.command("promote")
        server.command("kill", old, "--now")
        with pytest.raises(ConnectionClosed):
            socket.recv(timeout=30)
