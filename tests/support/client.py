"""HTTP clients that never retry and never reconnect, so that no fault can hide."""

import http.client
import io
import json
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, cast

from . import tls
from .waiting import PATIENCE


def connect(address: str, timeout: float = PATIENCE, protocol: str = "http/1.1") -> socket.socket:
    """`address` is `HOST:PORT`, `[::1]:PORT`, `https://HOST:PORT` or `unix:PATH`."""
    if (plain := address.removeprefix(tls.SCHEME)) != address:
        name = plain.rpartition(":")[0].strip("[]")
        secure = tls.TlsSocket(connect(plain, timeout), name, tls.context(protocol))
        return cast(socket.socket, secure)
    if address.startswith("unix:"):
        connection = socket.socket(socket.AF_UNIX)
        try:
            connection.connect(address.removeprefix("unix:"))
        except OSError:
            connection.close()
            raise
        connection.settimeout(timeout)
        return connection
    host, _, port = address.rpartition(":")
    connection = socket.create_connection((host.strip("[]"), int(port)), timeout)
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return connection


@dataclass(frozen=True)
class Response:
    status: int
    reason: str
    # Ignores case. `headers.get_all(name)` gives repeated ones.
    headers: http.client.HTTPMessage
    body: bytes

    @property
    def text(self) -> str:
        return self.body.decode(errors="replace")

    def json(self) -> Any:
        return json.loads(self.body)

    def __repr__(self) -> str:
        return f"<{self.status} {self.body[:300]!r}>"


class Client:
    """One kept-alive connection. Once the server has closed it, requests raise."""

    def __init__(self, address: str, timeout: float = PATIENCE) -> None:
        self.address = address
        self._http = http.client.HTTPConnection(
            "localhost" if address.startswith("unix:") else address.removeprefix(tls.SCHEME)
        )
        self._http.auto_open = 0
        self._http.sock = connect(address, timeout)

    @property
    def is_open(self) -> bool:
        """False after a response that announced the end of the connection."""
        return self._http.sock is not None

    def stream(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> http.client.HTTPResponse:
        """Returns once the head has come. An iterator as `body` is sent chunked."""
        self._http.request(method, path, body, dict(headers or {}))
        return self._http.getresponse()

    def request(
        self, method: str, path: str, body: Any = None, headers: Mapping[str, str] | None = None
    ) -> Response:
        with self.stream(method, path, body, headers) as reply:
            return Response(reply.status, reply.reason, reply.headers, reply.read())

    def get(self, path: str = "/", headers: Mapping[str, str] | None = None) -> Response:
        return self.request("GET", path, None, headers)

    def post(
        self, path: str = "/", body: Any = b"", headers: Mapping[str, str] | None = None
    ) -> Response:
        return self.request("POST", path, body, headers)

    def close(self) -> None:
        self._http.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class RawConnection:
    """Sends exact bytes, and reads bytes or one response at a time."""

    def __init__(self, address: str, timeout: float = PATIENCE) -> None:
        self.socket = connect(address, timeout)
        self._reader = io.BufferedReader(socket.SocketIO(self.socket, "rb"))

    def send(self, data: bytes) -> None:
        self.socket.sendall(data)

    def half_close(self) -> None:
        self.socket.shutdown(socket.SHUT_WR)

    def read(self, count: int) -> bytes:
        data = self._reader.read(count)
        if len(data) < count:
            raise EOFError(f"the connection ended after {len(data)} of {count} bytes")
        return data

    def read_until(self, marker: bytes) -> bytes:
        """Up to and including `marker`."""
        data = bytearray()
        while not data.endswith(marker):
            if not (byte := self._reader.read(1)):
                raise EOFError(f"the connection ended before {marker!r}: {bytes(data[-300:])!r}")
            data += byte
        return bytes(data)

    def read_to_end(self) -> bytes:
        return self._reader.read()

    def response(self, method: str = "GET") -> Response:
        """The next response, which may be an interim one (1xx)."""
        _, code, reason = self.read_until(b"\r\n").decode("latin-1").split(" ", 2)
        status, headers = int(code), http.client.parse_headers(self._reader)
        if method == "HEAD" or status < 200 or status in (204, 304):
            body = b""
        elif headers["transfer-encoding"] == "chunked":
            body = b"".join(iter(self.chunk, b""))
        elif "content-length" in headers:
            body = self.read(int(headers["content-length"]))
        else:
            body = self.read_to_end()
        return Response(status, reason.strip(), headers, body)

    def chunk(self) -> bytes:
        """The next piece of a chunked body, which is empty at its end."""
        size = int(self.read_until(b"\r\n").split(b";")[0], 16)
        if size == 0:
            http.client.parse_headers(self._reader)
            return b""
        data = self.read(size)
        if self.read(2) != b"\r\n":
            raise ValueError("a chunk is longer than its size")
        return data

    def close(self) -> None:
        self._reader.close()
        self.socket.close()

    def __enter__(self) -> "RawConnection":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
