"""Streams that outlive their body's `call`."""

import os
import signal
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from ruby.helpers import RUBY_APPS, begin, wait_for_note
from support import Server, runtimes
from support.steps import assert_promotion_refused, open_gate

APP = RUBY_APPS / "late_streams.ru"
SETUPS = {
    "single": (runtimes.RUBY_RACK3, {}),
    "async1": (runtimes.RUBY, {"fibers": 2}),
    "threads": (runtimes.RUBY_4, {"threads": 2}),
    "async2": (runtimes.RUBY_4, {"fibers": 2}),
}
FLOOD = b"x" * 3_000_000


@pytest.fixture(scope="module", params=SETUPS)
def server(request):
    runtime, config = SETUPS[request.param]
    config = {"workers": 1, "limits": {"response_buffer": "64KiB"}, **config}
    with Server(APP, config, runtime=runtime) as server:
        server.background = "task" if "fibers" in config else "thread"
        yield server
        assert len(server.events("worker_ready")) == 1


@pytest.fixture
def tag():
    return uuid.uuid4().hex


def wait_for_streams(server, count):
    def has_only_those(status):
        return [(each["running"], each["streams"]) for each in status["workers"]] == [(0, count)]

    server.wait_until(has_only_those, f"{count} streams and no request")


def open_stream(server, path):
    connection = begin(server, path)
    connection.read_until(b"\r\n\r\n")
    assert connection.chunk() == b"one"
    return connection


def assert_cut_off(connection):
    with connection, pytest.raises((EOFError, ConnectionResetError)):
        connection.chunk()


def test_streams_in_a_constant_stay_open_and_take_no_thread(server, tag):
    subscribers = [open_stream(server, f"/subscribe/{tag}") for _ in range(5)]
    wait_for_streams(server, 5)
    wait_for_note(server, f"finished {tag}")
    assert server.get(f"/publish/{tag}/two").text == "sent"
    assert server.get(f"/dismiss/{tag}").text == "5"
    for connection in subscribers:
        with connection:
            assert [connection.chunk(), connection.chunk()] == [b"two", b""]
    wait_for_streams(server, 0)


@pytest.mark.parametrize("route", ["publish", "publish_aside"])
def test_a_request_can_write_more_than_the_window_to_another_ones_stream(server, tag, route):
    with server.client() as client, ThreadPoolExecutor() as background:
        reading = background.submit(client.get, f"/subscribe/{tag}")
        wait_for_note(server, f"finished {tag}")
        assert server.get(f"/{route}/{tag}/flood").text == "sent"
        server.get(f"/dismiss/{tag}")
        assert reading.result().body == b"one" + FLOOD


@pytest.mark.parametrize(
    ("ending", "rest"),
    [("close", b"two"), ("flood", FLOOD), ("echo", b"y" * 200_000)],
    ids=["close", "flood", "spooled upload"],
)
def test_the_response_ends_when_its_stream_is_closed(server, tag, ending, rest):
    path = f"/handed/{tag}/{server.background}/{ending}"
    with server.client() as client, client.stream("POST", path, b"y" * 200_000) as response:
        wait_for_note(server, f"returned {tag}")
        wait_for_streams(server, 1)
        open_gate(server, tag)
        assert response.read() == b"one" + rest
    wait_for_streams(server, 0)


def test_a_close_on_the_way_out_of_an_exception_cuts_the_response_off(server, tag):
    connection = open_stream(server, f"/handed/{tag}/{server.background}/raise")
    wait_for_streams(server, 1)
    open_gate(server, tag)
    assert connection.chunk() == b"two"
    assert_cut_off(connection)
    wait_for_streams(server, 0)


def test_a_client_that_leaves_closes_the_stream(server, tag):
    with open_stream(server, f"/subscribe/{tag}"):
        wait_for_streams(server, 1)
    wait_for_streams(server, 0)
    assert server.get(f"/publish/{tag}/two").text == "refused, closed: true"


def test_a_stream_keeps_its_worker_from_promotion_and_ends_with_it(serve, tag):
    server = serve(APP, {"workers": 1, "refork": {"probation": "0s"}}, runtime=runtimes.RUBY_RACK3)
    [pid] = server.worker_pids()
    connection = open_stream(server, f"/subscribe/{tag}")
    assert_promotion_refused(server)
    server.command("reload")
    assert pid in [worker["pid"] for worker in server.status()["other_workers"]]
    os.kill(pid, signal.SIGKILL)
    assert_cut_off(connection)


def test_a_worker_with_an_open_stream_keeps_its_place_at_a_refork(serve, tag):
    server = serve(APP, {"refork": {"probation": "0s"}}, runtime=runtimes.RUBY_RACK3)
    with open_stream(server, f"/subscribe/{tag}"):
        [pid] = server.wait_until(lambda it: [w["pid"] for w in it["workers"] if w["streams"]])
        server.command("promote")
        assert pid in server.worker_pids()
    server.wait_for_full_strength(1)


def test_an_idle_stream_is_cut_off_and_its_worker_stays(serve, tag):
    config = {"workers": 1, "timeouts": {"stream_idle": "200ms"}}
    server = serve(APP, config, runtime=runtimes.RUBY_RACK3)
    assert_cut_off(open_stream(server, f"/subscribe/{tag}"))
    wait_for_streams(server, 0)
    assert server.get(f"/publish/{tag}/two").text == "refused, closed: true"
    assert len(server.events("request_timeout")) == 1
