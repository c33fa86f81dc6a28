"""Answers /WAY/SIZE, as config.ru does."""

import os
import socket
from pathlib import Path


class Closing(list):
    def close(self):
        pass


def shrink_buffers():
    for descriptor in [path for path in Path("/proc/self/fd").iterdir() if path.is_socket()]:
        with socket.socket(fileno=os.dup(int(descriptor.name))) as copy:
            copy.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 0)


def application(environ, start_response):
    _, way, size = environ["PATH_INFO"].split("/")
    text = "01234" * (int(size) // 5)
    if way == "shrink":
        shrink_buffers()
    elif way == "hints":
        environ["wsgi.early_hints"]([("Link", text)])
    elif way == "raise":
        raise RuntimeError(f"é{text}")
    start_response("200 OK", [("X-Long", text)] if way == "head" else [])
    if way == "stream":
        return (chunk for chunk in [text.encode()])
    return (Closing if way == "closing" else list)([text.encode()])


async def asgi(scope, receive, send):
    _, way, size = scope["path"].split("/")
    text = b"01234" * (int(size) // 5)
    if way == "shrink":
        shrink_buffers()
    elif way == "hints":
        await send({"type": "http.response.early_hint", "links": [text]})
    elif way == "raise":
        raise RuntimeError(f"é{text.decode()}")
    headers = [(b"x-long", text)] if way == "head" else []
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": text, "more_body": way == "stream"})
    await send({"type": "http.response.body"})
