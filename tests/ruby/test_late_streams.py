"""When a streaming body's stream outlives its `call`, and when it does not."""

import uuid

import pytest

from ruby.helpers import RUBY_APPS, begin, wait_for_note
from support import Server, runtimes
from support.steps import open_gate

NEWEST = runtimes.RUBY_4.with_libraries("activerecord7/concurrent-ruby")
SETUPS = {
    "single": (runtimes.RUBY_RACK3, {}),
    "async1": (runtimes.RUBY, {"fibers": 4}),
    "threads": (NEWEST, {"threads": 2}),
    "async2": (NEWEST, {"fibers": 4}),
}


@pytest.fixture(scope="module", params=SETUPS)
def server(request):
    runtime, config = SETUPS[request.param]
    config = {"workers": 1, "limits": {"response_buffer": "64KiB"}, **config}
    with Server(RUBY_APPS / "late_streams.ru", config, runtime=runtime) as server:
        server.background = "task" if "fibers" in config else "thread"
        yield server
        assert len(server.events("worker_ready")) == 1


@pytest.fixture
def tag():
    return uuid.uuid4().hex


def wait_until_idle(server):
    server.wait_until(lambda status: status["workers"][0]["running"] == 0)


def read_late(server, tag, path):
    """The body, whose writer goes on only once `call` has returned."""
    with server.client() as client, client.stream("GET", f"/handed/{tag}/{path}") as response:
        wait_for_note(server, f"returned {tag}")
        open_gate(server, tag)
        return response.read()


@pytest.mark.parametrize("way", ["thread", "argument", "yield", "wrapper", "pool", "relay"])
def test_a_thread_that_holds_the_stream_keeps_it_open(server, tag, way):
    assert read_late(server, tag, f"{way}/one") == b"onetwo"
    wait_until_idle(server)


def test_a_stream_that_nothing_was_written_to_stays_open(server, tag):
    assert read_late(server, tag, "constant") == b"two"
    wait_until_idle(server)


@pytest.mark.parametrize(
    ("ending", "rest"),
    [("close", b"two"), ("return", b"two"), ("flood", b"x" * 3_000_000)],
    ids=["close", "return", "flood"],
)
def test_the_response_ends_with_its_stream_or_its_holder(server, tag, ending, rest):
    assert read_late(server, tag, f"{server.background}/one/{ending}") == b"one" + rest
    wait_until_idle(server)


@pytest.mark.parametrize("ending", ["raise", "raise-and-close"])
def test_a_holder_that_fails_cuts_the_response_off(server, tag, ending):
    with begin(server, f"/handed/{tag}/{server.background}/one/{ending}") as connection:
        connection.read_until(b"\r\n\r\n")
        assert connection.chunk() == b"one"
        wait_for_note(server, f"returned {tag}")
        open_gate(server, tag)
        assert connection.chunk() == b"two"
        with pytest.raises((EOFError, ConnectionResetError)):
            connection.chunk()
    wait_until_idle(server)


@pytest.mark.parametrize("path", ["constant", "thread/one"])
def test_a_client_that_leaves_frees_the_worker_and_fails_later_writes(server, tag, path):
    with begin(server, f"/handed/{tag}/{path}") as connection:
        connection.read_until(b"\r\n\r\n")
        wait_for_note(server, f"returned {tag}")
    wait_until_idle(server)
    open_gate(server, tag)
    wait_for_note(server, f"refused {tag}")


@pytest.mark.parametrize("company", ["nobody", "timeout", "background"])
def test_a_body_that_writes_and_returns_is_answered_at_once(server, tag, company):
    company = server.background if company == "background" else company
    assert server.get(f"/abandoned/{tag}/{company}").text == "one"
    open_gate(server, tag)
