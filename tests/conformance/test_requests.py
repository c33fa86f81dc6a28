"""What the app is given."""

import random
import time
from urllib.parse import unquote, unquote_to_bytes

BYTE_FIELDS = ("path", "query", "x-test", "cookie", "content-type", "content-length")


def seen(server, message):
    with server.raw() as connection:
        connection.send(message)
        response = connection.response()
    assert response.status == 200
    facts = response.json()
    return facts | {k: bytes.fromhex(facts[k]) for k in BYTE_FIELDS if facts[k] is not None}


def test_the_request_line_and_headers_arrive(shared):
    request = seen(
        shared,
        b"PATCH /request/a?b=c HTTP/1.1\r\nHost: test\r\nContent-Type: text/csv\r\n"
        b"X-Test: 1\r\nX-Test: 2\r\nCookie: a=1\r\nCookie: b=2\r\nContent-Length: 2\r\n\r\nhi",
    )
    del request["queue_seconds"]
    assert request == {
        "method": "PATCH",
        "path": b"/request/a",
        "query": b"b=c",
        "version": "HTTP/1.1",
        "x-test": b"1, 2",
        "cookie": b"a=1; b=2",
        "content-type": b"text/csv",
        "content-length": b"2",
        "transfer-encoding": None,
        "remote_addr": "127.0.0.1",
        "scheme": "http",
    }


def test_nothing_is_left_over_from_the_request_before(shared):
    seen(shared, b"GET /request?a HTTP/1.1\r\nHost: test\r\nX-Test: 1\r\nCookie: a=1\r\n\r\n")
    request = seen(shared, b"GET /request HTTP/1.0\r\n\r\n")
    assert (request["version"], request["query"]) == ("HTTP/1.0", b"")
    assert request["x-test"] is request["cookie"] is request["content-type"] is None


def test_a_trusted_proxy_sets_the_address_and_scheme(shared):
    forwarded = {"X-Forwarded-For": "192.0.2.7", "X-Forwarded-Proto": "https"}
    request = shared.get("/request", headers=forwarded).json()
    assert (request["remote_addr"], request["scheme"]) == ("192.0.2.7", "https")


def test_odd_bytes_arrive_in_the_form_that_the_interface_asks_for(shared, subject):
    path, query, value = b"/request/caf\xc3\xa9%00%2F%ff|", b"q={\xc3\xa9}|%00", b"\xff\xc3\xa9\t!"
    head = b"GET %s?%s HTTP/1.1\r\nHost: test\r\nX-Test: %s\r\n\r\n" % (path, query, value)
    expected = {
        "ruby": (path, query),
        "python": (unquote_to_bytes(path), query),
        "rust": (b"/request/caf%C3%A9%00%2F%ff%7C", b"q=%7B%C3%A9%7D%7C%00"),
    }
    request = seen(shared, head)
    as_text = (unquote(path).encode(), query)
    is_asgi = subject.mode == "tasks"
    assert (request["path"], request["query"]) == (
        as_text if is_asgi else expected[subject.language]
    )
    assert request["x-test"] == value


def test_the_largest_head_and_inline_body_fit_one_message(shared):
    cookie, body = "a=" + "x" * 90_000, b"\0" * 65_536
    assert shared.post("/echo", body, headers={"Cookie": cookie}).body == body
    request = shared.get("/request", headers={"Cookie": cookie}).json()
    assert bytes.fromhex(request["cookie"]).decode() == cookie


def test_bodies_of_every_size_come_back_whole(shared):
    with shared.client() as client:
        for size in (0, 1, 65_535, 65_536, 65_537, 163_840, 2_000_000):
            body = random.Random(size).randbytes(size)
            assert client.post("/echo", body).body == body, size


def test_a_chunked_body_is_given_its_real_length(shared):
    request = shared.post("/request", iter([b"abc", b"de"])).json()
    assert (bytes.fromhex(request["content-length"]), request["transfer-encoding"]) == (b"5", None)
    assert shared.post("/echo", iter([b"x" * 50_000] * 3)).body == b"x" * 150_000


def test_an_unread_body_does_not_reach_the_next_request(shared):
    with shared.client() as client:
        assert client.post("/status?code=200", b"x" * 100_000).status == 200
        assert client.post("/echo", b"next").body == b"next"


def test_the_queue_time_is_the_wait_for_a_worker(server, subject):
    running = [server.begin() for _ in range(subject.concurrency)]
    before = time.monotonic()
    queued = server.send("/request")
    waited = server.wait_until(lambda status: status["queue"]["oldest_seconds"])
    for call in running:
        call.finish()
    assert waited - 0.001 <= queued.finish()["queue_seconds"] <= time.monotonic() - before


def test_a_worker_runs_as_many_requests_at_once_as_its_mode_allows(server, subject):
    running = [server.begin() for _ in range(subject.concurrency)]
    extra = server.send("/")
    server.wait_for_queue(1)
    assert not extra.noted("ran")
    running.pop().finish()
    extra.finish()
    assert {call.finish()["pid"] for call in running} <= {extra.pid}


def test_the_app_does_not_see_the_protocol_variable(shared):
    assert shared.facts()["protocol"] is None


def test_a_header_that_is_dropped_for_its_underscore_is_named_in_the_log(shared):
    response = shared.get("/request", headers={"X_Test": "forged", "X-Test": "real"})
    assert bytes.fromhex(response.json()["x-test"]) == b"real"
    shared.wait_for_event("underscore_header", header="X_Test")
