"""Serves an app through several generations while users log in, write and upload."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from .. import Postgres
from . import browsers, generations, redmine, wagtail
from .site import USERS
from .visitor import require

APPS = ("redmine", "wagtail")
CONFIG = {"workers": 3, "refork": {"after": [10, 15, 20], "probation": "1s"}}


def exercise(name: str, screenshot: Path | None = None) -> Iterator[str]:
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
            journeys = generations.roll_under_load(server, app.journey)
            yield from generations.describe(server, journeys)
            for kind, rows in app.WRITES.items():
                count = int(postgres.query(f"select count(*) from {rows}"))
                require(count == journeys, f"{journeys} journeys wrote {count} {kind}")
                yield f"{count} {kind} in PostgreSQL, one for each journey"
            if app is redmine:
                yield f"curl {browsers.use_with_curl(server.url, scratch)}"
                yield f"Chromium {browsers.use_with_chromium(server.url, scratch, screenshot)}"
            generations.require_only_planned_exits(server)
