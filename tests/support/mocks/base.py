"""An HTTP/1.1 server with keep-alive, on threads of this process."""

import contextlib
import io
import itertools
import socket
import threading
from collections.abc import Iterator
from dataclasses import dataclass, field
from email.message import Message
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

M = TypeVar("M", bound="Mock")


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: dict[str, str]
    headers: Message
    body: bytes
    # Counts the server's connections from 1.
    connection: int


@dataclass(frozen=True)
class Reply:
    status: int = 200
    body: bytes = b""
    headers: dict[str, str] = field(default_factory=dict)


def chunks(stream: io.BufferedIOBase) -> Iterator[bytes]:
    """The pieces of a chunked body. Its trailers are dropped."""
    while size := int(stream.readline().split(b";")[0], 16):
        yield stream.read(size)
        stream.readline()
    while stream.readline().strip():
        pass


class Mock:
    """Serves from its creation until `close`. A context manager."""

    host = "127.0.0.1"

    def __init__(self) -> None:
        self._server = _Server(self)
        self.port = self._server.server_port
        self.url = f"http://{self.host}:{self.port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def answer(self, request: Request) -> Reply:
        """Runs on the connection's own thread."""
        raise NotImplementedError

    @property
    def open_connections(self) -> set[int]:
        return set(self._server.connections.copy())

    def close(self) -> None:
        self._server.shutdown()
        self._server.server_close()
        for connection in self._server.connections.copy().values():
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)

    def __enter__(self: M) -> M:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024

    def __init__(self, mock: Mock) -> None:
        super().__init__((mock.host, 0), _Handler)
        self.mock = mock
        self.numbers = itertools.count(1)
        self.connections: dict[int, socket.socket] = {}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        self._number = next(self.server.numbers)
        self.server.connections[self._number] = self.connection
        try:
            with contextlib.suppress(ConnectionError):
                super().handle()
        finally:
            del self.server.connections[self._number]

    def _exchange(self) -> None:
        if self.headers["Transfer-Encoding"] == "chunked":
            body = b"".join(chunks(self.rfile))
        else:
            body = self.rfile.read(int(self.headers["Content-Length"] or 0))
        target = urlsplit(self.path)
        query = dict(parse_qsl(target.query, keep_blank_values=True))
        reply = self.server.mock.answer(
            Request(self.command, unquote(target.path), query, self.headers, body, self._number)
        )
        self.send_response(reply.status)
        for name, value in {**reply.headers, "Content-Length": str(len(reply.body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(reply.body)

    do_GET = do_HEAD = do_POST = do_PUT = do_DELETE = _exchange

    def log_message(self, format: str, *args: Any) -> None:
        pass
