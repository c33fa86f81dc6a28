"""Requests and responses on the wire."""

import contextlib
import email.utils
import os
import subprocess
import time

import pytest

from support import APPS, RawConnection, free_port, runtimes, tls
from support.http_app import MIB, blocks, request, start_stream


def test_pipelined_requests_are_answered_in_order(shared):
    bodies = [str(number).encode() * number for number in range(1, 100)]
    with shared.raw() as connection:
        connection.send(request("/blocks?count=4"))
        connection.send(b"".join(request("/echo", method="PUT", body=body) for body in bodies))
        assert connection.response().body == blocks(4)
        assert [connection.response().body for _ in bodies] == bodies


def test_a_pipelining_client_takes_its_turn_behind_a_newcomer(shared, keep):
    busy = keep(shared.raw())
    busy.send(request("/hold?gate=turns") + request("/?second"))
    shared.wait_for_call("/hold?gate=turns")
    newcomer = keep(shared.ask("/?newcomer"))
    shared.wait_until(lambda status: status["queue"]["depth"] == 1)
    shared.open_gate("turns")
    assert [each.response().status for each in (busy, busy, newcomer)] == [200] * 3
    assert shared.calls()[-2:] == ["/?newcomer", "/?second"]


def test_a_request_may_arrive_a_byte_at_a_time(shared):
    head = request("/echo", "Transfer-Encoding: chunked", method="POST")
    with shared.raw() as connection:
        for byte in head + b"2;note=1\r\nhi\r\n1\r\n!\r\n0\r\nX-Sum: 3\r\n\r\n":
            connection.send(bytes([byte]))
        assert connection.response().body == b"hi!"


@pytest.mark.parametrize("size", [1, 64 * 1024, 64 * 1024 + 1, 3 * MIB])
def test_a_body_of_any_size_and_framing_arrives_whole(shared, size):
    body = os.urandom(size)
    pieces = (body[at : at + 1000] for at in range(0, size, 1000))
    with shared.client() as client:
        assert client.post("/echo", body).body == body
        assert client.post("/echo", pieces).body == body


def test_continue_is_sent_once_before_the_body(shared):
    with shared.ask("/echo", "Expect: 100-continue", "Content-Length: 2", method="PUT") as client:
        assert client.response().status == 100
        client.send(b"hi")
        assert client.response().body == b"hi"


def test_http_1_0_gets_no_interim_response_and_no_chunks(shared):
    options = {"method": "PUT", "version": "1.0", "body": b"hi"}
    assert shared.exchange(request("/echo", "Expect: 100-continue", **options)).body == b"hi"
    response = shared.exchange(request("/blocks?count=2", version="1.0"))
    assert (response.headers["transfer-encoding"], response.body) == (None, blocks(2))


def test_early_hints_are_sent_only_if_turned_on(shared, start):
    assert shared.exchange(request("/hints")).status == 200
    with start({"http": {"early_hints": True}}).ask("/hints") as connection:
        assert [connection.response().status for _ in range(2)] == [103, 200]


def test_http_1_0_is_kept_alive_if_it_asks(shared):
    with shared.ask("/echo", "Connection: keep-alive", version="1.0") as connection:
        assert connection.response().headers["connection"] == "keep-alive"
        connection.send(request("/echo", version="1.0"))
        assert connection.response().headers["connection"] == "close"
        assert connection.read_to_end() == b""


def test_nothing_after_a_closing_request_is_run(shared):
    with shared.raw() as connection:
        connection.send(request("/echo", "Connection: close") + request("/?after-close"))
        assert connection.response().status == 200
        assert connection.read_to_end() == b""
    shared.get()
    assert "/?after-close" not in shared.calls()


def test_the_date_is_the_present(shared):
    before = int(time.time())
    date = email.utils.parsedate_to_datetime(shared.get().headers["date"])
    assert before <= date.timestamp() <= time.time()


@pytest.mark.parametrize(
    ("app", "runtime"),
    [
        ("config.ru", runtimes.RUBY),
        ("config.ru", runtimes.RUBY_RACK3),
        ("describe:app", runtimes.PYTHON),
    ],
    ids=["rack2", "rack3", "wsgi"],
)
def test_what_real_clients_send_passes_the_validators(serve, app, runtime):
    files = {path.name: path.read_text() for path in (APPS / "http").glob("*.*")}
    server = serve(app, {"workers": 1}, runtime=runtime, files=files)
    cookie = "session=" + "c" * 60_000
    for sent, expected in [
        (request("/caf\xc3\xa9?q={a|\xe9}"), {"QUERY_STRING": "q={a|\xe9}"}),
        (request("/a%00b#top"), {"REQUEST_URI": "/a%00b#top"}),
        (request("http://[::1]:81/a?b"), {"PATH_INFO": "/a", "SERVER_NAME": "[::1]"}),
        (request("/", f"Cookie: {cookie}", "Cookie: b=2"), {"HTTP_COOKIE": f"{cookie}; b=2"}),
        (request("/", "Content-Type: a/b", method="PURGE", body=b"x"), {"CONTENT_LENGTH": "1"}),
        (request("*", method="OPTIONS"), {"REQUEST_URI": "*"}),
        (b"GET / HTTP/1.0\r\n\r\n", {"SERVER_PORT": server.address.split(":")[1]}),
        (b"GET / HTTP/1.1\r\nHost: my_upstream\r\n\r\n", {"SERVER_NAME": "my_upstream"}),
    ]:
        with server.raw() as connection:
            connection.send(sent)
            response = connection.response()
        assert response.status == 200, sent[:80]
        assert expected.items() <= response.json().items()


def test_ipv4_ipv6_and_unix_listeners_each_give_a_usable_address(start_plain):
    server = start_plain({"listen": ["127.0.0.1:0", "[::1]:0", "unix:app.sock"]})
    seen = []
    for address in server.status()["listen"]:
        with RawConnection(address) as connection:
            connection.send(request("/"))
            seen.append(connection.response().json()["REMOTE_ADDR"])
    assert seen == ["127.0.0.1", "::1", "127.0.0.1"]


def test_a_killed_servers_socket_is_replaced_and_a_stopped_servers_is_removed(start_plain):
    first = start_plain({"listen": ["unix:app.sock"]})
    path = first.directory / "app.sock"
    first.process.kill()
    first.wait_for_exit()
    assert path.is_socket()
    second = start_plain({"listen": [f"unix:{path}"]})
    assert second.get().status == 200
    second.command("stop")
    assert not path.exists()


def test_a_port_can_be_taken_again_while_old_connections_wind_down(start_plain):
    config = {"listen": [f"127.0.0.1:{free_port()}"]}
    first = start_plain(config)
    with first.ask("/echo", "Connection: close") as connection:
        connection.read_to_end()
    first.close()
    assert start_plain(config).get().status == 200


def test_head_of_an_endless_stream_frees_the_connection_and_the_worker(shared):
    with shared.ask("/endless", method="HEAD") as connection:
        assert connection.response("HEAD").status == 200
        connection.send(request("/echo", method="PUT", body=b"next"))
        assert connection.response().body == b"next"


@pytest.mark.parametrize(("length", "sent"), [(7, b"1234567"), (12, b"1234567890")])
def test_a_wrong_content_length_never_overruns_and_closes(shared, length, sent):
    logged = len(shared.events("bad_response"))
    with shared.ask(f"/mismatch?length={length}") as connection:
        assert connection.read_to_end().partition(b"\r\n\r\n")[2] == sent
    shared.wait_for_event("bad_response", logged + 1)


def test_a_stream_that_fails_lacks_its_last_chunk(shared):
    with start_stream(shared.ask("/events?gate=chunked&fail")) as connection:
        shared.open_gate("chunked")
        assert connection.read_to_end() == b""


def test_a_stream_that_fails_under_http_1_0_ends_in_a_reset(shared):
    with shared.ask("/events?gate=unframed&fail", version="1.0") as connection:
        connection.read_until(b"first\n")
        shared.open_gate("unframed")
        with pytest.raises(ConnectionResetError):
            connection.read_to_end()


def test_a_file_that_shrinks_cuts_only_its_own_response_off(shared):
    path = shared.directory / "shrinking"
    path.touch()
    os.truncate(path, 256 * MIB)
    with shared.ask("/file?name=shrinking") as connection:
        connection.read_until(b"\r\n\r\n")
        connection.read(1)
        os.truncate(path, 0)
        with contextlib.suppress(ConnectionResetError):
            assert len(connection.read_to_end()) < 128 * MIB
    shared.wait_for_event("response_cut_off")
    assert shared.get().status == 200


def test_curl_uploads_and_downloads_on_one_connection(shared):
    body = os.urandom(2 * MIB)
    url = f"{shared.url}/echo"
    command = ["curl", "-sS", "--noproxy", "*", "--data-binary", "@-", "-w", "%{num_connects}"]
    command += ["--cacert", tls.trusted(shared.directory)]
    result = subprocess.run([*command, url, url], input=body, capture_output=True, check=True)
    assert result.stdout == body + b"1" + body + b"0"
