"""Requests that leave `arrived.GATE.NANOSECONDS` as they start, and wait for `gate.GATE`."""

import contextlib
from collections.abc import Iterator

from .client import RawConnection
from .server import Server
from .waiting import wait_until


def send(server: Server, path: str) -> RawConnection:
    connection = server.raw()
    connection.send(f"GET {path} HTTP/1.1\r\nHost: test\r\n\r\n".encode())
    return connection


@contextlib.contextmanager
def gated(server: Server, path: str, count: int, gate: str) -> Iterator[None]:
    """These requests run until the block ends, and are all answered then."""
    with contextlib.ExitStack() as exits:
        connections = [exits.enter_context(send(server, f"{path}?{gate}")) for _ in range(count)]
        try:
            yield
        finally:
            (server.directory / f"gate.{gate}").touch()
        assert [each.response().status for each in connections] == [200] * count


def starts(server: Server, gate: str, count: int) -> list[float]:
    """In seconds, once that many have started."""

    def found() -> list[float] | None:
        files = server.directory.glob(f"arrived.{gate}.*")
        times = sorted(int(each.suffix[1:]) / 1e9 for each in files)
        return times if len(times) >= count else None

    return wait_until(found, f"{count} requests to start")
