"""Websockets, which the monitor frames for an ASGI app."""

import json
import signal
import threading

import pytest
from websockets.exceptions import ConnectionClosed, InvalidStatus
from websockets.sync.client import connect

from support import PATIENCE, wait_until
from support.python_apps import findings, lines, run

BOOT = """
    async def echo(scope, receive, send):
        assert await receive() == {"type": "websocket.connect"}
        protocol = scope["query_string"].decode() or None
        headers = [(b"x-pid", b"%d" % os.getpid()), (b"x-scope", repr(scope).encode())]
        await send({"type": "websocket.accept", "subprotocol": protocol, "headers": headers})
        if scope["path"].endswith("late"):
            await wait_for_gate()
        while (message := await receive())["type"] == "websocket.receive":
            if (text := message.get("text") or "").startswith("!"):
                await eval(text[1:], {"send": send})
            elif scope["path"].endswith("late"):
                note(text[:5])
            else:
                await send({**message, "type": "websocket.send"})
        note(f"{message['code']} {message['reason']}".strip())
        try:
            await send({"type": "websocket.send", "text": "too late"})
        except OSError:
            return
        note("no error")

    async def refuse(scope, receive, send):
        await send({"type": "websocket.close"})

    async def deny(scope, receive, send):
        start = {"type": "websocket.http.response.start", "status": 401}
        await send({**start, "headers": [(b"www-authenticate", b"Basic")]})
        await send({"type": "websocket.http.response.body", "body": b"who ", "more_body": True})
        await send({"type": "websocket.http.response.body", "body": b"are you?"})

    async def fail(scope, receive, send):
        raise KeyError("planted")

    async def leave(scope, receive, send):
        await send({"type": "websocket.accept"})
        await send({"type": "websocket.send", "text": "bye"})

    async def flood(scope, receive, send):
        await send({"type": "websocket.accept"})
        for number in range(400):
            note(number)
            await send({"type": "websocket.send", "bytes": bytes([number % 256]) * 65536})
"""
HANDSHAKE = (
    b"GET /echo HTTP/1.1\r\nHost: test\r\nUpgrade: WebSocket\r\nConnection: keep-alive, Upgrade\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"
)


def opened(server, path="/echo", **options):
    options |= {"proxy": None, "max_size": None, "open_timeout": PATIENCE, "ping_interval": None}
    return connect(f"ws://{server.address}{path}", **options)


def close_code(websocket):
    with pytest.raises(ConnectionClosed) as closed:
        websocket.recv(PATIENCE)
    return closed.value.rcvd and closed.value.rcvd.code


def wait_for_notes(server, *notes):
    wait_until(lambda: lines(server, "journal") == list(notes), f"the notes {notes}")


def test_messages_of_every_kind_and_size_come_back_whole(probe, each_loop):
    server = probe(boot=BOOT, runtime=each_loop)
    with opened(server) as websocket:
        for message in ("", "café", b"", b"\0\xff", "é" * 70_000, bytes(range(256)) * 20_000):
            websocket.send(message)
            assert websocket.recv(PATIENCE) == message
        websocket.send(["in ", "three ", "fragments"])
        assert websocket.ping(b"there?").wait(PATIENCE)
        assert websocket.recv(PATIENCE) == "in three fragments"
        websocket.close(4001, "déjà")
    assert websocket.close_code == 4001
    wait_for_notes(server, "4001 déjà")


def test_the_app_chooses_among_the_subprotocols_that_were_offered(probe):
    server = probe(boot=BOOT)
    forwarded = {"X-Forwarded-Proto": "https"}
    with opened(server, "/echo?b", subprotocols=["a", "b"], additional_headers=forwarded) as it:
        assert it.subprotocol == "b"
        scope = it.response.headers["x-scope"]
    for part in ("'subprotocols': ['a', 'b']", "'scheme': 'wss'", "'websocket.http.response'"):
        assert part in scope
    with pytest.raises(InvalidStatus, match="500"):
        opened(server, "/echo?c", subprotocols=["a"])
    assert 'subprotocol "c"' in server.wait_for_event("bad_response")["message"]


def test_the_app_can_refuse_deny_or_fail_the_handshake(probe):
    server, responses = probe(boot=BOOT), {}
    for path in ("/refuse", "/deny", "/fail"):
        with pytest.raises(InvalidStatus) as refusal:
            opened(server, path)
        responses[refusal.value.response.status_code] = refusal.value.response
    assert list(responses) == [403, 401, 500]
    assert responses[401].body == b"who are you?"
    assert responses[401].headers["www-authenticate"] == "Basic"
    assert "planted" in server.wait_for_event("app", path="/fail")["message"]


@pytest.mark.parametrize(
    ("old", "new", "status", "cause"),
    [
        (b"Version: 13", b"Version: 8", 426, "version 13"),
        (b"dGhlIHNh", b"", 400, "Sec-WebSocket-Key"),
        (b"GET", b"PUT", 400, "GET"),
    ],
)
def test_a_wrong_handshake_is_explained(probe, old, new, status, cause):
    server = probe(boot=BOOT)
    with server.raw() as connection:
        connection.send(HANDSHAKE.replace(old, new))
        response = connection.response()
    assert (response.status, cause in response.text) == (status, True)
    assert status != 426 or response.headers["sec-websocket-version"] == "13"
    assert run(server, "result = 1") == 1


def test_each_way_for_the_app_to_end_has_its_close_code(probe):
    server = probe(boot=BOOT)
    with opened(server, "/leave") as websocket:
        assert (websocket.recv(PATIENCE), close_code(websocket)) == ("bye", 1000)
    for code in (4400, 1014):
        with opened(server) as websocket:
            websocket.send(f"!send({{'type': 'websocket.close', 'code': {code}, 'reason': 'no'}})")
            assert (close_code(websocket), websocket.close_reason) == (code, "no")
    with opened(server) as websocket:
        websocket.send("!1 / 0")
        assert close_code(websocket) == 1011
    assert "ZeroDivisionError" in server.wait_for_event("app")["message"]
    with opened(server) as websocket:
        websocket.send("!__import__('os')._exit(3)")
        assert close_code(websocket) == 1011


@pytest.mark.parametrize(
    ("frame", "code"),
    [
        (b"\x81\x01a", 1002),
        (b"\x81\x81\0\0\0\0\xff", 1007),
        # Only the head of a frame, which is refused before its payload.
        (b"\x82\xfe\x04\x01\0\0\0\0", 1009),
    ],
)
def test_a_clients_fault_is_told_to_both_sides(probe, frame, code):
    server = probe({"limits": {"websocket_message": "1KiB"}}, boot=BOOT)
    with server.raw() as connection:
        connection.send(HANDSHAKE + frame)
        accept = connection.response().headers["sec-websocket-accept"]
        assert accept == "s3pPLMBiTxaQ9kYGzzhZRbK+xOo="
        close = connection.read_to_end()
    assert (close[0], int.from_bytes(close[2:4], "big")) == (0x88, code)
    assert wait_until(lambda: lines(server, "journal"))[0].startswith(str(code))


def test_unfinished_messages_have_a_bound_together_that_spares_small_ones(probe):
    server = probe({"limits": {"websocket_total": "1MiB"}}, boot=BOOT)
    size = 800_000
    # A first fragment, and a ping whose answer shows that the monitor has read it.
    begun = b"\x02\xff" + size.to_bytes(8, "big") + bytes(4 + size) + b"\x89\x80\0\0\0\0"
    with server.raw() as hoarder, server.raw() as latecomer, opened(server) as other:
        for connection in (hoarder, latecomer):
            connection.send(HANDSHAKE)
            assert connection.response().status == 101
        hoarder.send(begun)
        hoarder.read_until(b"\x8a\0")
        latecomer.send(begun)
        close = latecomer.read_to_end()
        assert (close[0], int.from_bytes(close[2:4], "big")) == (0x88, 1013)
        server.wait_for_event("request_refused", reason="too_large")
        other.send("x" * 60_000)
        assert len(other.recv(PATIENCE)) == 60_000
        hoarder.close()
        wait_until(lambda: len(lines(server, "journal")) == 2)
        for _ in range(2):
            other.send(bytes(size))
            assert other.recv(PATIENCE) == bytes(size)


def test_a_client_that_vanishes_or_answers_no_ping_is_reported_as_1006(probe):
    server = probe({"timeouts": {"ping": "500ms"}}, boot=BOOT)
    with opened(server) as healthy:
        with server.raw() as vanishing:
            vanishing.send(HANDSHAKE)
            assert vanishing.response().status == 101
        wait_for_notes(server, "1006")
        with server.raw() as silent:
            silent.send(HANDSHAKE)
            assert silent.response().status == 101
            frames = silent.read_to_end()
            assert (frames[:3], int.from_bytes(frames[4:6], "big")) == (b"\x89\0\x88", 1011)
        wait_for_notes(server, "1006", "1006")
        healthy.send("still here")
        assert healthy.recv(PATIENCE) == "still here"


def test_an_app_that_is_behind_holds_its_client_back_and_loses_nothing(probe):
    server, sent = probe({"timeouts": {"ping": "200ms"}}, boot=BOOT), []

    def talk():
        with opened(server, "/echo/late", close_timeout=PATIENCE) as websocket:
            for number in range(600):
                websocket.send(f"{number:05}" + "x" * 65536)
                sent.append(f"{number:05}")

    (talker := threading.Thread(target=talk)).start()
    counts = []
    wait_until(lambda: counts.append(len(sent)) or (sent and counts[-20:] == [len(sent)] * 20))
    assert len(sent) < 600
    (server.directory / "gate").touch()
    talker.join()
    wait_for_notes(server, *sent, "1000")
    assert len(sent) == 600


def test_a_client_that_is_behind_holds_the_app_back_and_loses_nothing(probe):
    server, counts = probe({"limits": {"response_buffer": "1MiB"}}, boot=BOOT), []

    def stalled():
        counts.append(len(lines(server, "journal")))
        return counts[-1] and counts[-6:] == [counts[-1]] * 6

    with opened(server, "/flood", max_queue=1) as websocket:
        wait_until(stalled)
        assert counts[-1] < 400
        assert [message[0] for message in websocket] == [number % 256 for number in range(400)]


def test_websockets_take_no_task_and_outlive_reforks_a_timeout_and_a_reload(probe):
    config = {"tasks": 1, "timeouts": {"request": "1s", "cleanup": "100ms"}}
    server = probe(config, boot=BOOT)
    with opened(server) as websocket:
        pid = int(websocket.response.headers["x-pid"])
        assert run(server, "result = os.getpid()") == pid
        assert server.post("/", b"await wait_for_gate()").status == 504
        assert server.wait_for_event("request_timeout")["pid"] == pid
        assert run(server, "result = os.getpid()") == pid
        server.command("kill", pid)
        server.wait_for_full_strength()
        for command in ("promote", "promote", "reload"):
            server.command(command)
            websocket.send(command)
            assert websocket.recv(PATIENCE) == command
    assert server.wait_for_event("worker_exit", pid=pid)["status"] == "status 0"


def test_a_worker_with_a_websocket_is_not_promoted_and_its_route_is_named(probe):
    server = probe(boot=BOOT)
    with opened(server) as websocket:
        assert "an open websocket" in server.command("promote", check=False).stderr
        assert [each["route"] for each in server.status()["findings"]] == ["GET /echo"]
        assert findings(server, "library")
        websocket.send("on")
        assert websocket.recv(PATIENCE) == "on"
    wait_for_notes(server, "1000")
    server.command("promote")
    routes = json.loads(server.command("routes", "--json").stdout)["routes"]
    assert [(each["route"], each["errors"]) for each in routes] == [("GET /echo", 0)]


@pytest.mark.parametrize("ending", ["stop", "drain"])
def test_a_websocket_that_must_end_is_told_to_come_back(probe, ending):
    server = probe({"timeouts": {"stream_drain": "200ms", "shutdown": "10m"}}, boot=BOOT)
    with opened(server) as websocket:
        server.signal(signal.SIGTERM) if ending == "stop" else server.command("kill", 0)
        assert close_code(websocket) == 1012
    wait_for_notes(server, "1012")
    assert ending != "stop" or server.wait_for_exit() == 0
