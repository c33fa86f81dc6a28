"""Each websocket takes a descriptor of its worker, and is no leak."""

import contextlib

import pytest

from support import runtimes

RACK = """
held = []
run(->(_env) { [101, { "upgrade" => "websocket", "rack.hijack" => ->(io) { held << io } }, []] })
"""
ASGI = """
async def app(scope, receive, send):
    if scope["type"] == "websocket":
        await receive()
        await send({"type": "websocket.accept"})
        await receive()
"""
HANDSHAKE = (
    b"GET /cable HTTP/1.1\r\nHost: test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n"
    b"Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: dGhlIHNhbXBsZSBub25jZQ==\r\n\r\n"
)


@pytest.mark.parametrize(
    ("runtime", "app", "files", "findings"),
    [
        (runtimes.RUBY, "config.ru", {"config.ru": RACK}, set()),
        (runtimes.PYTHON, "web:app", {"web.py": ASGI}, {"library"}),
    ],
    ids=["rack", "asgi"],
)
def test_many_websockets_are_no_leak_of_descriptors(serve, runtime, app, files, findings):
    limit = ["prlimit", "--nofile=512:4096"]
    server = serve(app, {"workers": 1}, runtime=runtime, files=files, prefix=limit)
    with contextlib.ExitStack() as sockets:
        for _ in range(100):
            socket = sockets.enter_context(server.raw())
            socket.send(HANDSHAKE)
            assert socket.response().status == 101
        is_promoted = server.command("promote", check=False).returncode == 0
        assert {each["kind"] for each in server.status()["findings"]} == findings
        assert is_promoted == (not findings)
