"""A server of tests/apps/http, and what its tests look at."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

from . import APPS, RawConnection, Response, Server, runtimes, tls, wait_until
from .http2 import H2Client

KIB = 1024
MIB = 1024 * KIB
BLOCK = 64 * KIB


class HttpServer(Server):
    """Has one worker unless told otherwise, so that a client who holds it is noticed."""

    def __init__(
        self, config: Mapping[str, Any] | None = None, secure: bool = False, **options: Any
    ) -> None:
        options.setdefault("runtime", runtimes.RUBY)
        own: dict[str, Any] = {"workers": 1}
        if secure:
            own |= tls.CONFIG
            options["files"] = tls.pair() | options.get("files", {})
        super().__init__(APPS / "http/config.ru", {**own, **(config or {})}, **options)

    def h2(self, **options: Any) -> H2Client:
        return H2Client(self.address, **options)

    def ask(self, target: str, *headers: str, **options: Any) -> RawConnection:
        """A new connection, on which the request has been sent."""
        connection = self.raw()
        connection.send(request(target, *headers, **options))
        return connection

    def exchange(self, data: bytes) -> Response:
        """The response to these bytes."""
        with self.raw() as connection:
            connection.send(data)
            return connection.response()

    def open_gate(self, name: str) -> None:
        (self.directory / name).touch()

    def calls(self) -> list[str]:
        """The targets that have reached the app."""
        return self._written("calls").splitlines()

    def wait_for_call(self, target: str) -> None:
        wait_until(lambda: target in self.calls(), f"the app to get {target}")

    def blocks_made(self) -> int:
        return len(self._written("progress"))

    def bodies_closed(self) -> int:
        return len(self._written("closed"))

    def wait_for_connections(self, count: int) -> None:
        self.wait_until(lambda status: status["connections"] == count, f"{count} connections")

    def spool_files(self) -> list[int]:
        """The sizes of the unlinked files that the monitor has open."""
        sizes = []
        for link in Path(f"/proc/{self.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                target = os.readlink(link)
                if target.endswith(" (deleted)") and not target.startswith("/memfd:"):
                    sizes.append(link.stat().st_size)
        return sizes

    def _written(self, name: str) -> str:
        path = self.directory / name
        return path.read_text("latin-1") if path.exists() else ""


def request(
    target: str, *headers: str, method: str = "GET", version: str = "1.1", body: bytes = b""
) -> bytes:
    lines = [f"{method} {target} HTTP/{version}", "Host: shop.test", *headers]
    if body:
        lines.append(f"Content-Length: {len(body)}")
    return "".join(f"{line}\r\n" for line in [*lines, ""]).encode("latin-1") + body


def custom(**headers: object) -> str:
    """The target that answers with the request's body, these headers and perhaps a `status`."""
    return "/custom?" + urlencode({key.replace("_", "-"): it for key, it in headers.items()})


def block(number: int) -> bytes:
    return number.to_bytes(4, "big") * (BLOCK // 4)


def blocks(count: int) -> bytes:
    return b"".join(map(block, range(count)))


def start_stream(connection: RawConnection) -> RawConnection:
    """Reads the head and the first chunk of /events."""
    connection.read_until(b"\r\n\r\n")
    assert connection.chunk() == b"first\n"
    return connection


def start_tunnel(connection: RawConnection) -> RawConnection:
    assert connection.response().status == 101
    assert_echoes(connection)
    return connection


def assert_echoes(tunnel: RawConnection) -> None:
    tunnel.send(b"ping")
    assert tunnel.read(4) == b"ping"
