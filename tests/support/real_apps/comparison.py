"""Serves the same journeys through several generations and with reforks off, and compares."""

import contextlib
import math
import tempfile
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from types import ModuleType

from .. import Client, Load, Server, wait_until
from . import blog, generations, shop
from .site import Site
from .stack import Counts, Stack
from .visitor import require

APPS: dict[str, tuple[ModuleType, type[Stack]]] = {
    "blog": (blog, blog.Blog),
    "shop": (shop, shop.Shop),
}
WORKERS = 3
# Most visitors only read. If all wrote, their jobs and websockets would pin every worker.
VISITS_A_JOURNEY = 25
READING_SECONDS = 0.03
# `auto` would take minutes over as many generations, since the later ones win little.
SCHEDULE = [*[50] * generations.GENERATIONS, "stop"]


def compare(name: str) -> Iterator[str]:
    """Yields what it sees, and raises at the first thing that is wrong."""
    app, stack = APPS[name]
    with tempfile.TemporaryDirectory(prefix="refork-") as temporary:
        site = app.site(Path(temporary) / name)
        app.install(site)

        with contextlib.ExitStack() as exits:
            reforked = stack(site, exits)
            with _serving(reforked, SCHEDULE) as server:
                started = time.monotonic()
                visit = partial(_visit, reforked)
                visits = generations.roll_under_load(server, visit, 4 * VISITS_A_JOURNEY)
                yield f"{WORKERS} workers for {time.monotonic() - started:.0f} s"
                yield from generations.describe(server, visits)
                yield _check_rows(reforked, visits)
                generations.require_only_planned_exits(server)
            counts = reforked.telemetry()

        expected = _with_reforks_off(stack, site, visits)
        for kind, count in expected.items():
            require(count > 0, f"with reforks off there were no {kind}")
            yield f"{kind}: {counts[kind]:g}, and {count:g} with reforks off"
        require(counts == expected, f"reforks changed the counts from {expected} to {counts}")


def _visit(stack: Stack, client: Client, number: int) -> None:
    journey, place = divmod(number, VISITS_A_JOURNEY)
    if place:
        require(client.get("/").status == 200, "the front page failed")
        time.sleep(READING_SECONDS)
    else:
        stack.journey(client, journey)


def _with_reforks_off(stack: type[Stack], site: Site, visits: int) -> Counts:
    with contextlib.ExitStack() as exits:
        plain = stack(site, exits)
        with _serving(plain, "off") as server:
            visit, clients = partial(_visit, plain), generations.CLIENTS
            with Load(server.address, visit, clients=clients, requests=visits, seconds=660) as load:
                load.join()
            _check_rows(plain, visits)
        return plain.telemetry()


@contextlib.contextmanager
def _serving(stack: Stack, after: object) -> Iterator[Server]:
    """Ends with a graceful stop, at which the libraries send what they still hold."""
    with stack.site.serve({"workers": WORKERS, "refork": {"after": after}}, wait=False) as server:
        server.wait_for_full_strength(timeout=180)
        with stack.watching(server):
            yield server
        server.command("stop")


def _check_rows(stack: Stack, visits: int) -> str:
    journeys = math.ceil(visits / VISITS_A_JOURNEY)
    with contextlib.suppress(TimeoutError):  # the check below names what is missing
        wait_until(lambda: min(stack.rows().values()) >= journeys)
    rows = stack.rows()
    require(set(rows.values()) == {journeys}, f"{journeys} journeys left {rows}")
    return f"one for each journey in PostgreSQL: {', '.join(rows)}"
