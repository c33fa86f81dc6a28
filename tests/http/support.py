"""A server of tests/apps/http, and what its tests look at."""

import contextlib
import os
from pathlib import Path

from harness import APPS, RawConnection, Server, runtimes, wait_until

KIB = 1024
MIB = 1024 * KIB
BLOCK = 64 * KIB


class HttpServer(Server):
    """Has one worker unless told otherwise, so that a client who holds it is noticed."""

    def __init__(self, config=None, **options):
        options.setdefault("runtime", runtimes.RUBY)
        super().__init__(APPS / "http/config.ru", {"workers": 1, **(config or {})}, **options)

    def ask(self, target, *headers, **options):
        """A new connection, on which the request has been sent."""
        connection = self.raw()
        connection.send(request(target, *headers, **options))
        return connection

    def exchange(self, data):
        """The response to these bytes."""
        with self.raw() as connection:
            connection.send(data)
            return connection.response()

    def open_gate(self, name):
        (self.directory / name).touch()

    def calls(self):
        """The targets that have reached the app."""
        return self._written("calls").splitlines()

    def wait_for_call(self, target):
        wait_until(lambda: target in self.calls(), f"the app to get {target}")

    def blocks_made(self):
        return len(self._written("progress"))

    def bodies_closed(self):
        return len(self._written("closed"))

    def wait_for_connections(self, count):
        self.wait_until(lambda status: status["connections"] == count, f"{count} connections")

    def spool_files(self):
        """The sizes of the unlinked files that the monitor has open."""
        sizes = []
        for link in Path(f"/proc/{self.pid}/fd").iterdir():
            with contextlib.suppress(FileNotFoundError):
                target = os.readlink(link)
                if target.endswith(" (deleted)") and not target.startswith("/memfd:"):
                    sizes.append(link.stat().st_size)
        return sizes

    def _written(self, name):
        path = self.directory / name
        return path.read_text("latin-1") if path.exists() else ""


def request(target, *headers, method="GET", version="1.1", body=b""):
    lines = [f"{method} {target} HTTP/{version}", "Host: shop.test", *headers]
    if body:
        lines.append(f"Content-Length: {len(body)}")
    return "".join(f"{line}\r\n" for line in [*lines, ""]).encode("latin-1") + body


def block(number):
    return number.to_bytes(4, "big") * (BLOCK // 4)


def blocks(count):
    return b"".join(map(block, range(count)))


def start_stream(connection):
    """Reads the head and the first chunk of /events."""
    connection.read_until(b"\r\n\r\n")
    assert connection.chunk() == b"first\n"
    return connection


def start_tunnel(connection):
    assert connection.response().status == 101
    assert_echoes(connection)
    return connection


def assert_echoes(tunnel: RawConnection):
    tunnel.send(b"ping")
    assert tunnel.read(4) == b"ping"
