"""A FastAPI app of 300 routes, on PostgreSQL and Redis."""

import contextlib
import json
import shutil
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from .. import APPS, Client, Postgres, Redis, runtimes
from ..mocks.http import Echo
from .site import Site
from .stack import Counts, Stack
from .visitor import require

_DEPARTMENTS = ("sales", "stock", "billing", "support", "fleet", "staff")
_NOUNS = "accounts batches claims contracts items notices orders plans shipments tickets"
KINDS = [f"{department}_{noun}" for department in _DEPARTMENTS for noun in _NOUNS.split()]
_JSON = {"Content-Type": "application/json"}


def site(directory: Path) -> Site:
    return Site(directory, "depot.main:app", runtimes.PYTHON, is_asgi=True)


def install(site: Site) -> None:
    shutil.copytree(APPS / "depot", site.directory)


class Depot(Stack):
    WRITES: ClassVar = {"orders": "sales_orders where id > 500", "background tasks run": "receipts"}

    def __init__(self, site: Site, exits: contextlib.ExitStack) -> None:
        self.postgres = exits.enter_context(Postgres())
        self._carrier = exits.enter_context(Echo())
        env = {
            "DATABASE_URL": self.postgres.url,
            "REDIS_URL": exits.enter_context(Redis()).url,
            "CARRIER_URL": self._carrier.url,
        }
        self.site = replace(site, env=env)
        self.site.run("seed.py")

    def journey(self, client: Client, number: int) -> None:
        """Every answer names what was asked, so that one meant for another request would show."""
        kind, item, title = KINDS[number % len(KINDS)], number % 500 + 1, f"order {number}"
        made = client.post("/sales_orders", json.dumps({"title": title}), _JSON)
        require(made.status == 201, f"an order got {made}")
        changed = client.request("PATCH", f"/sales_orders/{made.text}", '{"state": "held"}', _JSON)
        require(f'"title":"{title}"' in changed.text, f"a change got {changed}")
        for path, expected in {
            f"/{kind}/{item}": f'"id":{item},',
            f"/{kind}?q=garden": '"total":100,',
            f"/owners/{number % 20 + 1}": f'"Owner {number % 20 + 1}"',
            f"/reports/{kind}": f"<h1>{kind}</h1>",
            f"/quotes/{number}": f'["/parcels/{number}","/rates/{number}","{number}"]',
        }.items():
            response = client.get(path)
            require(expected in response.text, f"{path} got {response}")

    def telemetry(self) -> Counts:
        return {"calls to the carrier": len(self._carrier.requests)}
