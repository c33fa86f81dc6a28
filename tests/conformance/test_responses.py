"""What the client gets back: whole, streamed, or failed."""

import random

import pytest

from support import wait_until

CHUNK = 65_536


def test_statuses_pass_and_only_those_that_may_have_a_body_get_one(shared):
    with shared.client() as client:
        for code, body in ((201, b"body"), (204, b""), (304, b""), (404, b"body"), (599, b"body")):
            response = client.get(f"/status?code={code}")
            assert (response.status, response.body) == (code, body)


def test_head_gets_no_body_of_any_kind(shared):
    (shared.state / "download").write_bytes(b"file")
    with shared.raw() as connection:
        for target in ("/bytes?size=5", "/bytes?size=400000", "/file", "/flood?tag=head&chunks=2"):
            connection.send(f"HEAD {target} HTTP/1.1\r\nHost: test\r\n\r\n".encode())
            assert connection.response("HEAD").status == 200
        connection.send(b"GET /bytes?size=3 HTTP/1.1\r\nHost: test\r\n\r\n")
        assert connection.response().body == b"012"


def test_each_cookie_gets_a_line(shared):
    assert shared.get("/cookies").headers.get_all("set-cookie") == ["a=1", "b=2"]


def test_the_apps_own_transfer_encoding_does_not_break_its_response(shared):
    with shared.client() as client:
        assert [client.get("/chunked").body for _ in range(2)] == [b"body"] * 2


def test_a_header_cannot_be_split(shared):
    response = shared.get("/bad-header")
    assert response.status == 500
    assert "x-forged" not in response.headers


def test_bodies_around_the_message_and_window_sizes_arrive_whole(shared):
    with shared.client() as client:
        for size in (0, *range(163_760, 163_841, 16), 1 << 20, (1 << 20) + 1, 3_000_000):
            expected = (b"0123456789" * (size // 10 + 1))[:size]
            assert client.get(f"/bytes?size={size}").body == expected, size


def test_files_arrive_whole_with_their_length(shared):
    with shared.client() as client:
        for size in (0, 10, 3_000_000):
            content = random.Random(size).randbytes(size)
            (shared.state / "download").write_bytes(content)
            response = client.get("/file")
            assert response.body == content
            assert size == 0 or response.headers["content-length"] == str(size)


def test_a_stream_arrives_as_it_is_produced_and_is_closed_once(shared):
    call = shared.begin("/ticks")
    assert call.connection.read_until(b"\r\n\r\n").startswith(b"HTTP/1.1 200")
    assert call.connection.chunk().startswith(b".")
    call.open_gate()
    assert b"".join(iter(call.connection.chunk, b"")).lstrip(b".") == b"end"
    wait_until(lambda: call.noted("after_request_complete"))
    assert len(call.noted("closed")) == 1


def test_a_stream_is_closed_once_when_its_client_leaves(server):
    call = server.begin("/ticks")
    call.connection.read_until(b"\r\n\r\n")
    call.connection.close()
    wait_until(lambda: call.noted("after_request_complete"))
    assert len(call.noted("closed")) == 1
    assert server.facts()["pid"] == call.pid


def held_back(server, chunks):
    """Starts a flood that nobody reads, and returns once it has stopped growing."""
    call, counts = server.begin(f"/flood?chunks={chunks}"), []

    def stalled():
        counts.append(len(call.noted("chunk")))
        return counts[-1] * CHUNK >= 1 << 20 and counts[-6:] == [counts[-1]] * 6

    wait_until(stalled, "the stream to be held back")
    assert counts[-1] < chunks
    return call


def test_a_slow_client_holds_a_stream_back_and_loses_none_of_it(server, subject):
    call = held_back(server, 256)
    if subject.concurrency > 1:
        assert server.facts()["pid"] == call.pid
    body = call.connection.response().body
    assert body == b"".join(bytes([number]) * CHUNK for number in range(256))


def test_a_stream_that_is_held_back_is_released_when_its_client_leaves(server):
    call = held_back(server, 100_000)
    call.connection.close()
    wait_until(lambda: call.noted("after_request_complete"))
    assert len(call.noted("closed")) == 1
    assert server.facts()["pid"] == call.pid


def failures(server):
    return [event for event in server.events("app") if "planted failure" in str(event)]


def test_a_failure_is_a_plain_500_with_its_cause_in_the_log_only(server):
    logged = len(failures(server))
    call = server.send("/raise")
    response = call.connection.response()
    assert response.status == 500
    assert "planted" not in response.text
    assert "app." in str(wait_until(lambda: failures(server)[logged:]))
    wait_until(lambda: call.noted("after_request_complete"))
    assert server.facts()["pid"] == call.pid


def test_a_failure_in_a_stream_cuts_the_response_off(server):
    logged = len(failures(server))
    call = server.send("/raise-midway")
    call.connection.read_until(b"\r\n\r\n")
    assert call.connection.chunk() == b"first"
    with pytest.raises((EOFError, ConnectionResetError)):
        call.connection.chunk()
    wait_until(lambda: failures(server)[logged:])
    assert server.facts()["pid"] == call.pid
