"""Flask's ranges and flask-sock's websockets, which count on more than PEP 3333."""

from pathlib import Path

import pytest
from websockets.exceptions import ConnectionClosedError, ConnectionClosedOK
from websockets.sync.client import connect

from support import is_alive, wait_until
from support.python_apps import start


@pytest.fixture(scope="module", params=[1, 3], ids=["single", "threads"])
def server(request):
    with start("flask_habits", {"threads": request.param}) as server:
        yield server
        assert len(server.events("worker_ready")) == 1


def open_socket(server, route="echo"):
    url = f"ws://{server.address}/{route}"
    return connect(url, proxy=None, open_timeout=30, ping_interval=None, max_size=None)


def echo(socket, text):
    socket.send(text)
    pid, _, answer = socket.recv(timeout=30).partition(" ")
    assert answer == text
    return int(pid)


def errors_once_idle(server):
    server.wait_until(lambda status: not any(worker["running"] for worker in status["workers"]))
    return [event["message"] for event in server.events("app")]


def test_a_range_of_a_file_is_found_without_reading_up_to_it(server):
    with (server.directory / "sparse").open("wb") as file:
        file.seek(1 << 30)
        file.write(b"last")
    counters = Path(f"/proc/{server.worker_pids()[0]}/io")
    before = int(counters.read_text().split()[1])
    response = server.get("/file", headers={"Range": "bytes=-4"})
    assert (response.status, response.body) == (206, b"last")
    assert int(counters.read_text().split()[1]) - before < 1 << 24


def test_a_range_of_a_file_that_cannot_seek_is_read(server):
    response = server.get("/unseekable", headers={"Range": "bytes=3-5"})
    assert (response.status, response.body) == (206, b"345")


@pytest.mark.parametrize("route", ["echo", "bare"])
def test_a_websocket_talks_and_closes_in_good_order(server, route):
    with open_socket(server, route) as socket:
        echo(socket, "é" * 500_000)
        if route == "echo":
            socket.send("bye")
        with pytest.raises(ConnectionClosedOK):
            socket.recv(timeout=30)
    assert errors_once_idle(server) == []


def test_a_client_that_vanishes_frees_the_worker(server):
    with server.raw() as connection:
        connection.send(
            b"GET /echo HTTP/1.1\r\nHost: a\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\n\r\n"
        )
        assert connection.response().status == 101
    assert errors_once_idle(server) == []


def test_a_view_that_fails_ends_its_websocket(server):
    with open_socket(server) as socket:
        socket.send("fail")
        with pytest.raises(ConnectionClosedError):
            socket.recv(timeout=30)
    assert server.get().status == 200


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("command", ["promote", "reload"])
def test_a_websocket_outlives_a_roll_and_the_request_timeout(threads, command):
    config = {"workers": 2, "threads": threads, "timeouts": {"request": "2s"}}
    with start("flask_habits", config) as server:
        with open_socket(server) as socket:
            old = echo(socket, "before")
            server.command(command)
            assert (old in server.worker_pids()) == (command == "promote")
            with pytest.raises(TimeoutError):
                socket.recv(timeout=2.5)
            assert server.get().status == 200
            assert echo(socket, "after") == old
        wait_until(lambda: not is_alive(old), "the old worker to exit")
