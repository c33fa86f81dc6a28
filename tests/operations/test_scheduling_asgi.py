"""Scheduling of ASGI workers, in which requests wait inside a worker and not in the queue."""

import contextlib

import pytest

from support import Load, runtimes, wait_until
from support.gates import gated, send, starts
from support.processes import ONE_CPU

APP = """
import asyncio, os, time

async def application(scope, receive, send):
    if scope["type"] != "http":
        return
    path = scope["path"]
    if path == "/upstream":
        await asyncio.sleep(600)
    while path == "/stubborn":
        try:
            await asyncio.sleep(600)
        except asyncio.CancelledError:
            pass
    if path == "/thread":
        await asyncio.to_thread(time.sleep, 600)
    if path == "/block":
        time.sleep(0.02)
    if path == "/compute":
        open(f"arrived.a.{time.monotonic_ns()}", "w").close()
        while not os.path.exists("gate.a"):
            pass
    is_stream = path in ("/events", "/result")
    headers = [(b"content-type", b"text/event-stream")] * is_stream
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": b"%d" % os.getpid(), "more_body": is_stream})
    if path == "/result":
        await asyncio.sleep(0.02)
        await send({"type": "http.response.body"})
    while (await receive())["type"] != "http.disconnect":
        pass
"""


@pytest.fixture
def start(serve):
    return lambda config, **options: serve(
        "app:application", config, runtime=runtimes.PYTHON, files={"app.py": APP}, **options
    )


@contextlib.contextmanager
def event_streams(server, count):
    with contextlib.ExitStack() as exits:
        for _ in range(count):
            client = exits.enter_context(server.client())
            assert exits.enter_context(client.stream("GET", "/events")).status == 200
        yield


def test_event_streams_take_no_task(start):
    server = start({"workers": 1, "tasks": 2})
    with event_streams(server, 5):
        assert server.get("/").status == 200


def test_event_streams_that_end_at_once_keep_no_worker_from_a_refork(start):
    server = start({"workers": 2})
    with Load(server.address, "/result", clients=16) as load:
        load.wait_for(100)
        server.command("promote")
        server.wait_until(lambda it: [each["generation"] for each in it["workers"]] == [1, 1])


@pytest.mark.parametrize("stuck", ["/stubborn", "/thread"])
def test_a_worker_with_a_stream_outlives_a_timeout_unless_the_request_is_stuck(start, stuck):
    server = start({"workers": 1, "timeouts": {"request": "1s"}})
    pid = server.get("/").text
    with event_streams(server, 1):
        assert [server.get("/upstream").status for _ in range(2)] == [504, 504]
        assert server.get("/").text == pid
        assert server.get(stuck).status == 504
        wait_until(lambda: server.get("/").text != pid, "another worker")


def test_a_range_grows_when_requests_wait_for_the_event_loop(start):
    server = start({"workers": "1..2"})
    with Load(server.address, "/block", clients=8):
        assert server.wait_for_event("scale")["cause"] == "shortage"


def test_on_a_cold_boot_requests_that_compute_take_turns(start):
    server = start({"workers": 4, "refork": {"after": "auto"}}, prefix=ONE_CPU)
    with gated(server, "/compute", 2, "a"):
        first, second = starts(server, "a", 2)
    # Held for the 3 s that a cold request may take. A slow machine only lengthens that.
    assert second - first > 1


def test_on_a_cold_boot_requests_that_wait_are_not_held(start):
    server = start({"workers": 2, "refork": {"after": "auto"}}, prefix=ONE_CPU)
    with contextlib.ExitStack() as exits:
        for _ in range(50):
            exits.enter_context(send(server, "/upstream"))
        server.wait_until(lambda status: sum(it["running"] for it in status["workers"]) == 50)
