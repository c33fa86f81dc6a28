"""Measures the monitor's memory under a crowd of slow clients, and under one huge body each way."""

import argparse
import contextlib
import hashlib
import re
import resource
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from . import Load
from .http_app import BLOCK, MIB, HttpServer, block, request

CROWD_BUDGET = 50 * MIB
TLS_CROWD_BUDGET = 150 * MIB
TRANSFER_BUDGET = 20 * MIB
TRICKLE_INTERVAL = 0.2


def kernel_figure(server: HttpServer, file: str, name: str) -> int:
    text = Path(f"/proc/{server.pid}/{file}").read_text()
    return int(re.findall(rf"^{name}:\s+(\d+) kB", text, re.MULTILINE)[0]) * 1024


def resident(server: HttpServer) -> int:
    return kernel_figure(server, "status", "VmRSS")


def peak_resident(server: HttpServer) -> int:
    """The kernel's own high-water mark, so no moment is missed. PSS is never higher."""
    return kernel_figure(server, "status", "VmHWM")


def mib(size: int) -> str:
    return f"{size / MIB:.1f} MiB"


@dataclass
class Crowd:
    held: int
    wanted: int
    requests: int
    failures: int
    pss: int
    peak: int
    budget: int

    def faults(self) -> list[str]:
        checks = {
            "connections were lost": self.held >= self.wanted,
            "requests failed": self.failures == 0,
            f"the monitor passed {mib(self.budget)}": self.peak < self.budget,
        }
        return [fault for fault, passed in checks.items() if not passed]

    def __str__(self) -> str:
        return (
            f"{self.held} connections open, {self.requests} requests, {self.failures} failed; "
            f"the monitor's PSS {mib(self.pss)}, its peak RSS {mib(self.peak)}"
        )


@dataclass
class Transfer:
    intact: bool
    added: int

    def faults(self) -> list[str]:
        checks = {
            "a body was damaged": self.intact,
            f"the bodies added over {mib(TRANSFER_BUDGET)}": self.added < TRANSFER_BUDGET,
        }
        return [fault for fault, passed in checks.items() if not passed]

    def __str__(self) -> str:
        state = "intact" if self.intact else "damaged"
        return f"{state}; the monitor's peak RSS rose by {mib(self.added)}"


def crowd(server: HttpServer, idle: int, trickling: int, seconds: float) -> Crowd:
    """Idle connections make a request before and after. Tricklers are slow in head or body."""
    rounds = round(seconds / TRICKLE_INTERVAL)
    slow = request("/echo", f"X-Padding: {'x' * rounds}", method="POST", body=b"b" * (rounds + 1))
    starts = [(1, len(slow) - rounds - 1)[number % 2] for number in range(trickling)]
    with contextlib.ExitStack() as stack:
        load = stack.enter_context(Load(server.address, "/echo", check=False))
        idlers, statuses = [], []
        for _ in range(idle):
            idlers.append(stack.enter_context(server.ask("/echo")))
            statuses.append(idlers[-1].response().status)

        tricklers = [(stack.enter_context(server.raw()), start) for start in starts]
        for connection, start in tricklers:
            connection.send(slow[:start])
        for sent in range(rounds):
            time.sleep(TRICKLE_INTERVAL)
            for connection, start in tricklers:
                connection.send(slow[start + sent : start + sent + 1])
        held, pss = server.status()["connections"], kernel_figure(server, "smaps_rollup", "Pss")

        for connection, start in tricklers:
            connection.send(slow[start + rounds :])
            statuses.append(connection.response().status)
        for connection in idlers:
            connection.send(request("/echo"))
            statuses.append(connection.response().status)
        load.stop()
    failures = len(load.failures) + sum(status != 200 for status in statuses)
    requests = load.completed + len(statuses)
    budget = TLS_CROWD_BUDGET if "tls" in server.config else CROWD_BUDGET
    return Crowd(held, idle + trickling, requests, failures, pss, peak_resident(server), budget)


def transfer(server: HttpServer, size: int) -> Transfer:
    count = size // BLOCK
    expected = hashlib.md5(usedforsecurity=False)

    def upload() -> Iterator[bytes]:
        for piece in map(block, range(count)):
            expected.update(piece)
            yield piece

    Path(f"/proc/{server.pid}/clear_refs").write_text("5")  # Resets the high-water mark.
    before = resident(server)
    with server.client() as client:
        intact = client.post("/digest", upload()).text == expected.hexdigest()
        with client.stream("GET", f"/blocks?count={count}") as response:
            intact &= all(response.read(BLOCK) == block(number) for number in range(count))
            intact &= response.read() == b""
    return Transfer(intact, max(0, peak_resident(server) - before))


def main() -> None:
    parser = argparse.ArgumentParser("scripts/connections", description=__doc__)
    parser.add_argument("--idle", type=int, default=10_000, help="kept-alive connections")
    parser.add_argument("--trickling", type=int, default=500, help="slowly sending connections")
    parser.add_argument("--seconds", type=int, default=20, help="of trickling; under 30")
    parser.add_argument("--mib", type=int, default=1024, help="to upload, and to download")
    parser.add_argument("--tls", action="store_true", help="on every connection")
    options = parser.parse_args()

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    if most < (needed := (options.idle + options.trickling) * 5 // 4 + 256):
        parser.error(f"this needs {needed} open files, and `ulimit -Hn` allows {most}")
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))

    # A server for each, or the transfer could hide in memory that the crowd has freed.
    config = {"workers": 2, "timeouts": {"request": "5m"}}
    with HttpServer(config, options.tls) as server:
        crowded = crowd(server, options.idle, options.trickling, options.seconds)
    print(f"{options.idle} idle and {options.trickling} trickling: {crowded}")
    with HttpServer(config, options.tls) as server:
        moved = transfer(server, options.mib * MIB)
    print(f"{options.mib} MiB up and down: {moved}")
    if faults := crowded.faults() + moved.faults():
        sys.exit("failed: " + "; ".join(faults))


if __name__ == "__main__":
    main()
