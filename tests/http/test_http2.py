"""HTTP/2, over TLS and by prior knowledge."""

import contextlib
import hashlib
import json
import os
import signal
import subprocess

import pytest
from h2.errors import ErrorCodes

from support import APPS, runtimes, tls, wait_until
from support.http2 import H2Client, StreamResetError
from support.http_app import KIB, MIB, HttpServer, blocks, custom
from support.server import merge

ON = {"http": {"http2": "all"}}


@pytest.fixture
def start(start):
    return lambda config=None, **options: start(merge(ON, config or {}), **options)


@pytest.fixture(scope="module")
def shared(secure):
    with HttpServer(ON, secure) as server:
        yield server


@pytest.fixture(scope="module")
def strict(secure):
    limits = {"request_line": "1KiB", "headers": "2KiB", "header_count": 16, "body": "100KiB"}
    timeouts = {"idle": "2s", "header": "2s", "body": "1s", "send": "1s"}
    config = {"limits": limits | {"streams": 4, "response_buffer": "1MiB"}, "timeouts": timeouts}
    with HttpServer(ON | config, secure) as server:
        yield server


@pytest.fixture
def client(shared):
    with shared.h2() as client:
        yield client


def test_the_app_gets_a_request_as_it_would_over_http_1(shared, client, secure):
    headers = [("cookie", "a=1"), ("accept", "a/b"), ("cookie", "b=2"), ("accept", "c/d")]
    seen = client.get("/caf%C3%A9?q=1", headers).json()
    assert seen["SERVER_PROTOCOL"] == "HTTP/2"
    assert seen["HTTP_HOST"] == shared.address.removeprefix(tls.SCHEME)
    assert (seen["HTTP_COOKIE"], seen["QUERY_STRING"]) == ("a=1; b=2", "q=1")
    assert seen["HTTP_ACCEPT"].replace(" ", "") == "a/b,c/d"
    assert seen["REQUEST_SCHEME"] == ("https" if secure else "http")
    assert shared.get().json()["SERVER_PROTOCOL"] == "HTTP/1.1"


def test_a_target_may_hold_what_it_may_over_http_1(client):
    every_byte = b"/?" + bytes(it for it in range(0x21, 0x100) if it not in b"#\x7f")
    targets = [b'/?q={"a":1}', b"/<a>`?<b>", b"/caf\xe9", every_byte, b"/?" + b'"' * 16_000]
    # The second of each comes from HPACK's table, after other entries have joined it.
    for number, target in enumerate(targets[:3] * 2 + targets[3:] * 2 + [b"/?q=_a_"]):
        seen = client.get(target, {"X-Number": str(number), "Cookie": "a" * 1000}).json()
        assert seen["REQUEST_URI"].encode("latin-1") == target
    for target in (b'/?q="a b"', b'/?q="a\tb"', b'"/'):
        with pytest.raises(StreamResetError):
            client.get(target)
    assert client.get(b'/?q="a"# b').json()["REQUEST_URI"] == '/?q="a"'


@pytest.mark.parametrize(
    ("app", "runtime"),
    [("config.ru", runtimes.RUBY_RACK3), ("describe:app", runtimes.PYTHON)],
    ids=["rack3", "wsgi"],
)
def test_requests_pass_the_validators(serve, app, runtime):
    files = {path.name: path.read_text() for path in (APPS / "http").glob("*.*")}
    with H2Client(serve(app, ON, runtime=runtime, files=files).address) as client:
        assert client.post("/", b"abc").json()["CONTENT_LENGTH"] == "3"


@pytest.mark.parametrize("size", [0, 1, 64 * KIB + 1, 5 * MIB])
def test_a_body_of_any_size_arrives_whole_with_or_without_a_length(client, size):
    body = os.urandom(size)
    assert client.post("/echo", body).body == body
    assert client.post("/echo", body, {"content-length": str(size)}).body == body


def test_many_streams_get_their_own_answers(client):
    bodies = [str(number).encode() * number for number in range(100)]
    streams = [client.open("/echo", "PUT", end=False) for _ in bodies]
    for stream, body in reversed(list(zip(streams, bodies, strict=True))):
        client.send(stream, body)
    assert [client.response(stream).body for stream in streams] == bodies


def test_a_stream_that_is_not_read_or_not_sent_holds_up_no_other(shared, client):
    unread = client.open("/blocks?count=200", is_read=False)
    unsent = client.open("/digest", "POST", end=False)
    client.send(unsent, bytes(MIB), end=False)
    client.wait(lambda: len(unread.body) == 65_535)
    assert client.get("/blocks?count=20").body == blocks(20)
    client.send(unsent, b"")
    assert client.response(unsent).text == hashlib.md5(bytes(MIB)).hexdigest()
    assert client.response(unread).body == blocks(200)
    wait_until(lambda: not shared.spool_files(), "the spool to empty")


def test_the_clients_window_holds_the_app_back(start, keep):
    server = start({"limits": {"response_buffer": "2MiB"}})
    client = keep(server.h2())
    stream = client.open("/blocks?count=400", is_read=False)
    wait_until(lambda: sum(server.spool_files()) > MIB, "the buffer to fill")
    client.ping()
    assert server.blocks_made() < 100
    assert client.response(stream).body == blocks(400)


def test_a_file_is_sent_through_a_small_window(shared):
    content = os.urandom(300 * KIB)
    (shared.directory / "file").write_bytes(content)
    with shared.h2(window=1000) as client:
        assert client.get("/file?name=file").body == content


def test_a_client_with_a_wide_window_need_not_say_anything_to_get_more(shared):
    content = os.urandom(8 * MIB)
    (shared.directory / "wide").write_bytes(content)
    with shared.h2(window=1 << 30) as client:
        # Far less than timeouts.send, whose passing would also move the stream on.
        client.socket.settimeout(20)
        client.ping()
        stream = client.open("/file?name=wide", is_read=False)
        client.wait(lambda: stream.has_ended)
    assert stream.body == content


def test_continue_and_early_hints_come_before_the_response(start, keep):
    client = keep(start({"http": {"early_hints": True}}).h2())
    stream = client.open("/hints", "PUT", {"expect": "100-continue"}, end=False)
    client.wait(lambda: stream.interim)
    client.send(stream, b"hi")
    assert client.response(stream).body == b"page"
    assert stream.interim == [
        {":status": "100"},
        {":status": "103", "link": "</a.css>; rel=preload"},
    ]


def test_what_belongs_to_http_1_is_taken_out_of_a_response(client):
    target = custom(connection="close", keep_alive="timeout=5", transfer_encoding="chunked")
    response = client.post(target, b"2\r\nhi\r\n0\r\n\r\n")
    assert (response.body, list(response.headers)) == (b"hi", ["date"])
    assert client.post(custom(status=204), b"dropped").body == b""


def test_head_of_an_endless_stream_frees_the_worker(client):
    assert client.request("HEAD", "/endless").body == b""
    assert client.get().status == 200


def test_each_event_arrives_at_once_and_a_failure_resets_only_its_stream(shared, client):
    stream = client.open("/events?gate=broken&fail")
    client.wait(lambda: stream.body == b"first\n")
    shared.open_gate("broken")
    with pytest.raises(StreamResetError):
        client.response(stream)
    with pytest.raises(StreamResetError):
        client.get("/mismatch?length=12")
    assert client.get().status == 200


@pytest.mark.parametrize(
    "written",
    [
        b"HTTP/1.1 201 Created\r\nConnection: close\r\n\r\nhi",
        b"HTTP/1.1 201 Created\r\nContent-Length: 2\r\n\r\nhi",
        b"HTTP/1.1 201 Created\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nhi\r\n0\r\n\r\n",
    ],
)
def test_what_an_app_writes_to_a_hijacked_stream_becomes_its_response(client, written):
    response = client.post("/hijacked", written)
    assert (response.status, response.body) == (201, b"hi")
    assert client.post("/hijacked", b"nonsense").status == 500


def test_a_cancelled_stream_leaves_the_queue_or_stops_its_body(start, keep):
    server = start()
    client = keep(server.h2())
    endless = client.open("/endless")
    client.wait(lambda: endless.body)
    queued = client.open("/?cancelled")
    server.wait_until(lambda status: status["queue"]["depth"] == 1)
    client.cancel(queued)
    server.wait_until(lambda status: status["queue"]["depth"] == 0)
    client.cancel(endless)
    assert client.get("/echo").status == 200
    assert server.calls() == ["/endless", "/echo"]


def test_streams_outlive_a_roll_and_a_dead_worker_costs_only_its_own(start, keep):
    server = start({"workers": 2})
    client = keep(server.h2())
    stream = client.open("/events?gate=rolled")
    client.wait(lambda: stream.body)
    server.command("promote")
    server.open_gate("rolled")
    assert client.response(stream).body == b"first\nlast\n"

    held = client.open("/hold?gate=never")
    server.wait_for_call("/hold?gate=never")
    for pid in server.worker_pids():
        os.kill(pid, signal.SIGKILL)
    assert client.response(held).status == 502
    server.wait_for_full_strength()
    assert client.get().status == 200


def test_a_stop_sends_goaway_and_lets_open_streams_finish(start, keep):
    server = start()
    idle, busy = keep(server.h2()), keep(server.h2())
    assert idle.get().status == 200
    held = busy.open("/hold?gate=stop")
    server.wait_for_call("/hold?gate=stop")
    server.signal(signal.SIGTERM)
    idle.wait(lambda: not idle.is_open)
    busy.wait(lambda: len(busy.goaways) == 2)
    assert (busy.goaways[1].last_stream_id, busy.goaways[1].error_code) == (held.id, 0)
    server.open_gate("stop")
    assert busy.response(held).body == b"released"
    busy.wait(lambda: not busy.is_open)
    assert idle.goaways
    idle.close()
    busy.close()
    assert server.wait_for_exit() == 0


REFUSALS = {
    "long line": ("/" + "a" * KIB, {}, None, 414, "limits.request_line"),
    "large headers": ("/", {"cookie": "a" * 2 * KIB}, None, 431, "limits.headers"),
    "many headers": ("/", [("a", "b")] * 17, None, 431, "limits.header_count"),
    "declared body": ("/", {"content-length": str(MIB)}, bytes(MIB), 413, "limits.body"),
    "endless body": ("/", {}, bytes(MIB), 413, "limits.body"),
    "another host": ("/", {"host": "other"}, None, 400, "Host"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_refusal_names_its_cause_and_the_connection_goes_on(strict, name):
    path, headers, body, status, cause = REFUSALS[name]
    before = strict.calls()
    with strict.h2() as client:
        response = client.request("POST", path, body, headers)
        assert (response.status, cause in response.text) == (status, True)
        assert client.get("/echo").status == 200
    assert strict.calls() == [*before, "/echo"]


def test_a_body_that_is_not_as_long_as_declared_never_reaches_the_app(shared, client):
    with pytest.raises(StreamResetError):
        client.post("/?short", b"a", {"content-length": "2"})
    assert client.get().status == 200
    assert "/?short" not in shared.calls()


def test_a_stream_past_the_limit_is_refused_and_may_be_sent_again(strict):
    with strict.h2() as client:
        # It has not read the server's settings yet.
        streams = [client.open("/echo", "PUT", end=False) for _ in range(5)]
        client.wait(lambda: streams[4].reset)
        assert streams[4].reset == ErrorCodes.REFUSED_STREAM
        assert client.protocol.remote_settings.max_concurrent_streams == 4


def test_a_client_that_cancels_without_end_is_sent_away(shared, client):
    with contextlib.suppress(ConnectionError):
        for _ in range(600):
            client.cancel(client.open("/echo", "PUT", end=False))
    client.wait(lambda: client.goaways)
    assert client.goaways[0].error_code == ErrorCodes.ENHANCE_YOUR_CALM
    shared.wait_for_event("connection_closed", reason="resets")
    assert shared.get().status == 200


def test_stalled_streams_and_idle_connections_time_out(strict):
    with strict.h2() as client, strict.h2() as silent:
        unsent = client.open("/echo", "PUT", end=False)
        unread = client.open("/blocks?count=100000", is_read=False)
        assert client.response(unsent).status == 408
        client.wait(lambda: unread.reset)
        assert client.get().status == 200
        for each in (client, silent):
            each.wait(lambda each=each: not each.is_open)
        assert client.goaways
    assert strict.spool_files() == []


def test_the_access_log_names_the_protocol(start, keep):
    server = start({"log": {"access": "access.log"}})
    keep(server.h2()).get("/blocks?count=1")
    line = json.loads(wait_until((server.directory / "access.log").read_text, "the access log"))
    assert (line["protocol"], line["status"], line["bytes"]) == ("HTTP/2", 200, 64 * KIB)


def test_h2load_gets_every_answer(shared):
    command = ["h2load", "-n", "2000", "-c", "4", "-m", "50", f"{shared.url}/echo"]
    assert "status codes: 2000 2xx" in subprocess.check_output(command, text=True)


def test_a_head_that_is_many_times_too_large_never_reaches_the_app(strict):
    with strict.h2() as client, pytest.raises((EOFError, ConnectionError)):
        client.get("/?huge", [(f"x-{number}", "a" * KIB) for number in range(300)])
    assert "/?huge" not in strict.calls()
