"""Serves an app through several generations while users log in, write and upload."""

import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from harness import Client, Load, Postgres, Server

from . import browsers, redmine, wagtail
from .site import USERS
from .visitor import require

APPS = ("redmine", "wagtail")
GENERATIONS = 3
CLIENTS = 4
CONFIG = {"workers": 3, "refork": {"after": [10, 15, 20], "probation": "1s"}}


def trial(name: str, screenshot: Path | None = None) -> Iterator[str]:
    """Yields what it sees, and raises at the first thing that is wrong."""
    app = redmine if name == "redmine" else wagtail
    with tempfile.TemporaryDirectory(prefix="refork-") as temporary, Postgres() as postgres:
        scratch, started = Path(temporary), time.monotonic()
        site = app.site(scratch / name)
        app.install(site, postgres.port, USERS)
        yield f"installed and seeded in {time.monotonic() - started:.0f} s"

        with site.serve(CONFIG, wait=False) as server:
            status = server.wait_for_full_strength(timeout=180)
            yield f"{len(status['workers'])} workers on {status['runtime']}, with no hooks"
            journeys = _roll_under_load(server, app.journey)
            yield from _describe(server, journeys)
            for kind, rows in app.WRITES.items():
                count = int(postgres.query(f"select count(*) from {rows}"))
                require(count == journeys, f"{journeys} journeys wrote {count} {kind}")
                yield f"{count} {kind} in PostgreSQL, one for each journey"
            if app is redmine:
                yield f"curl {browsers.use_with_curl(server.url, scratch)}"
                yield f"Chromium {browsers.use_with_chromium(server.url, scratch, screenshot)}"
            exits = {event["reason"] for event in server.events("worker_exit")}
            require(exits == {"roll"}, f"workers left for other reasons than a roll: {exits}")


def _roll_under_load(server: Server, journey: Callable[[Client, int], None]) -> int:
    with Load(server.address, journey, clients=CLIENTS, requests=1000) as load:

        def over(status: dict[str, list[dict[str, int]]]) -> bool:
            oldest = min((worker["generation"] for worker in status["workers"]), default=0)
            return oldest >= GENERATIONS or bool(load.failures)

        server.wait_until(over, f"generation {GENERATIONS}", timeout=240)
        load.wait_for(CLIENTS)
    return len(load.results)


def _describe(server: Server, journeys: int) -> Iterator[str]:
    status = server.status()
    for refork in status["reforks"]:
        require(refork["outcome"] != "undone", f"a roll was undone: {refork['detail']}")
        sizes = (refork["pss_before_bytes"], refork["pss_after_bytes"])
        memory = " to ".join(f"{size / 2**20:.0f} MiB" if size else "?" for size in sizes)
        yield f"generation {refork['generation']}: {refork['detail']}; PSS {memory}"
    for finding in status["findings"]:
        yield f"finding: {finding['kind']} {finding['subject']}"
    yield f"{journeys} journeys by {CLIENTS} clients, {status['requests']} requests, none failed"
