"""Past a limit the client is told why, the app is not called, and others are not affected."""

import contextlib
import select

import pytest

from support import Client, wait_until
from support.http_app import KIB, MIB, HttpServer, request

CHUNKED = request("/", "Transfer-Encoding: chunked", method="POST")
SMUGGLED = request("/?smuggled")


@pytest.fixture(scope="module")
def strict(secure):
    limits = {"request_line": "1KiB", "headers": "2KiB", "header_count": 16, "body": "100KiB"}
    with HttpServer({"limits": limits}, secure) as server:
        yield server


@pytest.fixture(scope="module")
def impatient(secure):
    timeouts = {"idle": "1s", "header": "1s", "body": "1s", "send": "1s"}
    with HttpServer(
        {"timeouts": timeouts, "limits": {"response_buffer": "1MiB"}}, secure
    ) as server:
        yield server


def assert_refused(connection, status, cause):
    response = connection.response()
    assert (response.status, response.headers["connection"]) == (status, "close")
    assert cause in response.text
    assert connection.read_to_end() == b""


REFUSALS = {
    "long line": (request("/" + "a" * KIB), 414, "limits.request_line"),
    "large headers": (request("/", "Cookie: " + "a" * 2 * KIB), 431, "limits.headers"),
    "many headers": (request("/", *["A: b"] * 16), 431, "limits.header_count"),
    "large body": (request("/", "Content-Length: 102401"), 413, "limits.body"),
    "announced": (request("/", "Content-Length: 102401", "Expect: 100-continue"), 413, "body"),
    "large chunks": (CHUNKED + (b"8000\r\n" + b"a" * 0x8000 + b"\r\n") * 4, 413, "limits.body"),
    "two framings": (request("/", "Content-Length: 0", "Transfer-Encoding: chunked"), 400, "both"),
    "two lengths": (request("/", "Content-Length: 0", "Content-Length: 9"), 400, "Content-Length"),
    "two hosts": (request("/", "Host: other"), 400, "Host"),
    "bad chunk": (CHUNKED + b"1\r\nab\r\n", 400, "chunked"),
    "folded header": (request("/", "A: b", " c"), 400, "header"),
    "tls": (b"\x16\x03\x01\x02\x00", 400, "TLS"),
    "http/2": (b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n", 505, "HTTP/1.1"),
}


@pytest.mark.parametrize("name", REFUSALS)
def test_a_refusal_names_its_cause_and_what_follows_is_never_run(strict, name):
    sent, status, cause = REFUSALS[name]
    before = strict.calls()
    with strict.client() as bystander, strict.raw() as connection:
        connection.send(sent + SMUGGLED)
        assert_refused(connection, status, cause)
        assert bystander.get("/echo").status == 200
    assert strict.calls() == [*before, "/echo"]


@pytest.mark.parametrize(
    "sent", [request("/")[:-2], request("/", body=b"abc")[:-1], CHUNKED + b"1\r\na\r\n"]
)
def test_a_request_that_is_cut_off_is_refused(strict, sent):
    before = strict.calls()
    with strict.raw() as connection:
        connection.send(sent)
        connection.half_close()
        assert_refused(connection, 400, "ended before")
    assert strict.calls() == before


def test_a_client_that_sends_its_whole_body_before_reading_still_gets_413(strict):
    assert strict.post("/echo", bytes(32 * MIB)).status == 413


def test_a_refusal_comes_after_the_responses_to_earlier_requests(strict):
    with strict.raw() as connection:
        connection.send(request("/echo", body=b"first") + b"nonsense\r\n")
        assert connection.response().body == b"first"
        assert_refused(connection, 400, "request line")


def test_a_reload_applies_new_limits_to_open_connections(start):
    server = start({"refork": {"after": "off", "probation": "100ms"}})
    with server.client() as client:
        assert client.post("/echo", bytes(2 * KIB)).status == 200
        server.configure({"limits": {"body": "1KiB"}})
        server.command("reload")
        assert client.post("/echo", bytes(2 * KIB)).status == 413


def test_silent_and_idle_connections_are_closed_without_a_response(impatient):
    with impatient.raw() as silent, impatient.ask("/echo") as idle:
        assert idle.response().status == 200
        idle.send(b"\r\n")
        assert (silent.read_to_end(), idle.read_to_end()) == (b"", b"")


def test_trickling_buys_a_head_no_time(impatient):
    with impatient.raw() as connection:
        connection.send(b"GET / HTTP/1.1\r\nA: ")

        def answered():
            connection.send(b"a")
            return select.select([connection.socket], [], [], 0)[0]

        wait_until(answered, "the deadline")
        assert_refused(connection, 408, "timeouts.header")


def test_a_stalled_body_times_out(impatient):
    with impatient.ask("/echo", "Content-Length: 2") as connection:
        connection.send(b"a")
        assert_refused(connection, 408, "timeouts.body")


def test_a_client_that_stops_reading_is_dropped_and_its_worker_freed(impatient):
    with impatient.ask("/blocks?count=100000") as connection:
        wait_until(impatient.bodies_closed, "the body to be closed")
        with pytest.raises(ConnectionResetError):
            connection.read_to_end()
    assert impatient.get().status == 200
    assert impatient.spool_files() == []


def test_no_client_timeout_runs_while_the_app_works(impatient):
    with impatient.ask("/hold?gate=patient") as held:
        impatient.wait_for_call("/hold?gate=patient")
        for _ in range(2):
            with impatient.raw() as silent:
                silent.read_to_end()
        impatient.open_gate("patient")
        assert held.response().body == b"released"


def test_past_the_connection_limit_newcomers_get_503_and_the_rest_carry_on(start_plain, keep):
    server = start_plain({"limits": {"connections": 3}, "metrics": {"listen": "127.0.0.1:0"}})
    clients = [keep(server.client()) for _ in range(3)]
    server.wait_for_connections(3)
    # More than may linger at one time.
    for connection in [keep(server.ask("/?refused")) for _ in range(100)]:
        response = connection.response()
        assert (response.status, "limits.connections" in response.text) == (503, True)
    with Client(server.status()["metrics_listen"]) as metrics:
        assert metrics.get("/live").status == 200
    assert [client.get("/echo").status for client in clients] == [200] * 3

    clients[0].close()
    wait_until(lambda: server.get("/echo").status == 200, "room for a newcomer")
    assert "/?refused" not in server.calls()
    server.wait_for_event("connections_refused")


def test_at_the_connection_limit_a_long_idle_connection_makes_way(start_plain, keep):
    server = start_plain({"limits": {"connections": 1}})
    idle = keep(server.ask("/echo"))
    assert idle.response().status == 200
    wait_until(lambda: server.get("/echo").status == 200, "room for a newcomer")
    assert idle.read_to_end() == b""


def test_the_queue_refuses_past_its_length_and_age(start, keep):
    server = start({"limits": {"queue_length": 1, "queue_age": "2s"}})
    held = keep(server.ask("/hold?gate=queue"))
    server.wait_for_call("/hold?gate=queue")
    responses = [each.response() for each in [keep(server.ask("/?queued")) for _ in range(2)]]
    assert [response.status for response in responses] == [503, 503]
    for key in ("limits.queue_length", "limits.queue_age"):
        assert any(key in response.text for response in responses)
    server.open_gate("queue")
    assert held.response().status == 200
    assert server.calls() == ["/hold?gate=queue"]


def test_a_full_spool_costs_only_the_bodies_that_need_it(start, keep):
    server = start({"spool": {"total": "1MiB"}})
    hog = keep(server.ask("/digest", f"Content-Length: {900 * KIB}"))
    hog.send(bytes(899 * KIB))
    wait_until(lambda: sum(server.spool_files()) > 800 * KIB, "the upload to be spooled")

    for body in (bytes(300 * KIB), iter([bytes(300 * KIB)])):
        response = server.post("/echo", body)
        assert (response.status, "spool.total" in response.text) == (503, True)
    assert server.post("/echo", b"small").body == b"small"
    with server.ask("/blocks?count=1000") as stalled:
        server.wait_for_event("response_cut_off")
        with contextlib.suppress(ConnectionResetError):
            assert not stalled.read_to_end().endswith(b"0\r\n\r\n")

    hog.send(bytes(KIB))
    assert hog.response().status == 200
    wait_until(lambda: not server.spool_files(), "the spool to empty")
    assert server.post("/digest", bytes(900 * KIB)).status == 200


def test_a_spool_directory_that_cannot_be_written_costs_only_large_bodies(start, tmp_path):
    (tmp_path / "spool").mkdir()
    server = start({"spool": {"directory": tmp_path / "spool"}})
    (tmp_path / "spool").rmdir()
    response = server.post("/echo", bytes(MIB))
    assert (response.status, "spool.directory" in response.text) == (503, True)
    assert server.post("/echo", b"small").body == b"small"


def test_a_missing_spool_directory_stops_the_start(start_plain, tmp_path):
    server = start_plain({"spool": {"directory": tmp_path / "missing"}}, wait=False)
    assert server.wait_for_exit() != 0
    assert "spool.directory" in server.output()
