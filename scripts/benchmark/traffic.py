"""Load generators. Each request has a connection of its own, as from nginx by default."""

import asyncio
import contextlib
import itertools
import math
import os
import random
import re
import socket
import subprocess
import time
from collections.abc import AsyncIterator, Iterable, Iterator
from typing import NamedTuple

_GIVE_UP_SECONDS = 60
_CONTENT_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)")


class Page(NamedTuple):
    path: str
    cookie: str = ""
    # Seconds after which the client gives up.
    patience: float = _GIVE_UP_SECONDS
    method: str = "GET"
    body: str = ""
    headers: tuple[str, ...] = ()


class Sample(NamedTuple):
    # When the request was due, on the monotonic clock. Its latency counts from then.
    due: float
    path: str
    ms: float
    # 0 if no whole response came.
    status: int

    @property
    def has_failed(self) -> bool:
        return not 200 <= self.status < 300


def percentile(samples: Iterable[Sample], rank: float) -> float:
    """By nearest rank, in milliseconds."""
    ordered = sorted(sample.ms for sample in samples)
    if not ordered:
        raise ValueError("no request fell into the measured time: run for longer")
    return ordered[math.ceil(len(ordered) * rank / 100) - 1]


async def fetch(port: int, page: Page, due: float | None = None) -> Sample:
    due = due or time.monotonic()
    try:
        status = await asyncio.wait_for(_exchange(port, page), page.patience)
    except (OSError, EOFError, ValueError, asyncio.TimeoutError):
        status = 0
    return Sample(due, page.path, (time.monotonic() - due) * 1000, status)


def _request(port: int, page: Page) -> bytes:
    lines = [f"{page.method} {page.path} HTTP/1.1", f"Host: 127.0.0.1:{port}", "Connection: close"]
    lines += [f"Cookie: {page.cookie}"] if page.cookie else []
    lines += [f"Content-Length: {len(page.body.encode())}"] if page.body else []
    return "\r\n".join([*lines, *page.headers, "", page.body]).encode()


async def _exchange(port: int, page: Page) -> int:
    reader, writer = await asyncio.open_connection("127.0.0.1", port, limit=2**24)
    with contextlib.closing(writer):
        writer.write(_request(port, page))
        head = (await reader.readuntil(b"\r\n\r\n")).lower()
        # The clock stops at the body's last byte, whatever the server does before it closes.
        if length := _CONTENT_LENGTH.search(head):
            await reader.readexactly(int(length[1]))
        elif b"\r\ntransfer-encoding: chunked" in head:
            while size := int(await reader.readline(), 16):
                await reader.readexactly(size + 2)
        else:
            await reader.read()
        return int(head[9:12])


async def closed_loop(
    port: int, pages: Iterator[Page], clients: int, seconds: float, ramp: float = 0
) -> list[Sample]:
    """Each client sends its next request when its last is answered. They join over `ramp` s."""
    samples: list[Sample] = []
    end = time.monotonic() + seconds

    async def client(number: int) -> None:
        await asyncio.sleep(ramp * number / clients)
        while time.monotonic() < end:
            samples.append(await fetch(port, next(pages)))

    await asyncio.gather(*map(client, range(clients)))
    return sorted(samples)


def arrivals(rate: float, seed: int) -> Iterator[float]:
    """Seconds from the start of a Poisson process. Endless, and the same for the same seed."""
    dice = random.Random(seed)
    return itertools.accumulate(dice.expovariate(rate) for _ in itertools.count())


async def on_schedule(port: int, pages: Iterator[Page], times: Iterable[float]) -> list[Sample]:
    """No request waits for an answer, so a stall delays all who were due during it."""
    start, requests = time.monotonic(), []
    for seconds in times:
        await asyncio.sleep(start + seconds - time.monotonic())
        requests.append(asyncio.create_task(fetch(port, next(pages), start + seconds)))
    return await asyncio.gather(*requests)


async def open_loop(
    port: int, pages: Iterator[Page], rate: float, seconds: float, seed: int
) -> list[Sample]:
    times = itertools.takewhile(lambda due: due < seconds, arrivals(rate, seed))
    return await on_schedule(port, pages, times)


def flood(port: int, page: Page, rate: float, seconds: float, seed: int) -> list[Sample]:
    """Run it in a process of its own. It yields the CPUs, as clients on other machines would."""
    os.sched_setscheduler(0, os.SCHED_IDLE, os.sched_param(0))
    return asyncio.run(open_loop(port, itertools.repeat(page), rate, seconds, seed))


async def burst(port: int, page: Page, count: int) -> list[Sample]:
    due = time.monotonic()
    return await asyncio.gather(*(fetch(port, page, due) for _ in range(count)))


def crowd(port: int, page: Page, count: int) -> list[Sample]:
    """A burst too large for `fetch`, whose own CPU time would be most of the result.

    Answers are read in the order of the requests, so only the last one's time is exact.
    """
    due = time.monotonic()

    def answer(connection: socket.socket) -> Sample:
        try:
            with connection.makefile("rb") as stream:
                status = int(stream.read()[9:12])
        except (OSError, ValueError):
            status = 0
        return Sample(due, page.path, (time.monotonic() - due) * 1000, status)

    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(socket.socket()) for _ in range(count)]
        for connection in connections:
            connection.connect(("127.0.0.1", port))
            connection.sendall(_request(port, page))
            connection.settimeout(_GIVE_UP_SECONDS)
        return [answer(connection) for connection in connections]


@contextlib.asynccontextmanager
async def slow_upstream(seconds: float) -> AsyncIterator[int]:
    """Yields the port of a server that answers each request after a wait."""

    async def answer(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with contextlib.closing(writer):
            await reader.readuntil(b"\r\n\r\n")
            await asyncio.sleep(seconds)
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\nConnection: close\r\n\r\n")

    async with await asyncio.start_server(answer, "127.0.0.1", 0, backlog=4096) as server:
        yield server.sockets[0].getsockname()[1]


class Totals(NamedTuple):
    requests: int
    per_second: float
    failed: int


def wrk(
    port: int, connections: int, seconds: float, scheme: str = "http", path: str = "/"
) -> Totals:
    """A closed loop with keep-alive, for apps that outrun a client written in Python."""
    options = ["-t1", f"-c{connections}", f"-d{math.ceil(seconds)}s", "--timeout", "30s"]
    text = subprocess.check_output(
        ["wrk", *options, f"{scheme}://127.0.0.1:{port}{path}"], text=True
    )
    errors = "".join(re.findall(r"(?:Socket errors|or 3xx responses)(:.*)", text))
    return Totals(
        int(re.findall(r"(\d+) requests in", text)[0]),
        float(re.findall(r"Requests/sec: *([\d.]+)", text)[0]),
        sum(map(int, re.findall(r"\d+", errors))),
    )


def h2load(port: int, connections: int, streams: int, seconds: float) -> Totals:
    """As `wrk`, over HTTP/2 with TLS, with that many streams on each connection."""
    options = [f"-c{connections}", f"-m{streams}", f"-D{math.ceil(seconds)}", "--npn-list=h2"]
    text = subprocess.check_output(["h2load", *options, f"https://127.0.0.1:{port}/"], text=True)
    [(succeeded, failed)] = re.findall(r"(\d+) succeeded, (\d+) failed", text)
    return Totals(int(succeeded), float(re.findall(r"([\d.]+) req/s", text)[0]), int(failed))
