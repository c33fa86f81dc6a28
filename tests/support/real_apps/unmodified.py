"""Serves an app through several generations while users log in, write and upload."""

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import Postgres, Server, steps, tls, wait_until
from . import browsers, generations, redmine, wagtail
from .site import USERS
from .visitor import require

APPS = ("redmine", "wagtail")
CONFIG: dict[str, Any] = {"workers": 3, "refork": {"after": [10, 15, 20], "probation": "1s"}}
ALONE = {**tls.CONFIG, "static": "public", "http": {"compress": True}}


def exercise(name: str, screenshot: Path | None = None) -> Iterator[str]:
    """Yields what it sees, and raises at the first thing that is wrong."""
    app = redmine if name == "redmine" else wagtail
    with tempfile.TemporaryDirectory(prefix="refork-") as temporary, Postgres() as postgres:
        scratch, started = Path(temporary), time.monotonic()
        site = app.site(scratch / name)
        app.install(site, postgres.port, USERS)
        tls.install(site.directory)
        yield f"installed and seeded in {time.monotonic() - started:.0f} s"

        config = CONFIG | (ALONE if app is redmine else {})
        with site.serve(config, wait=False) as server:
            status = server.wait_for_full_strength(timeout=180)
            yield f"{len(status['workers'])} workers on {status['runtime']}, with no hooks"
            journeys = generations.roll_under_load(server, app.journey)
            yield from generations.describe(server, journeys)
            for kind, rows in app.WRITES.items():
                count = int(postgres.query(f"select count(*) from {rows}"))
                require(count == journeys, f"{journeys} journeys wrote {count} {kind}")
                yield f"{count} {kind} in PostgreSQL, one for each journey"
            if app is redmine:
                yield from _use_with_browsers(server, site.directory, scratch, screenshot)
            generations.require_only_planned_exits(server)


def _use_with_browsers(
    server: Server, directory: Path, scratch: Path, screenshot: Path | None
) -> Iterator[str]:
    def upheaval() -> None:
        steps.renew_certificate(server, directory)
        # A scheduled refork may be under way.
        wait_until(lambda: server.command("promote", check=False).returncode == 0, "a refork")

    yield "over HTTP/2, each through a refork and a new certificate:"
    yield f"curl {browsers.use_with_curl(server.url, scratch, upheaval)}"
    yield f"nghttp {browsers.use_with_nghttp(server.url, upheaval)}"
    yield f"Chromium {browsers.use_with_chromium(server.url, scratch, upheaval, screenshot)}"
