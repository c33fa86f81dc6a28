"""Whether `refork routes` finds the leak and the slow route of apps/planted.*, and no others."""

import json
import re
import sys
from dataclasses import replace
from pathlib import Path

from support import Server
from support.server import Json

from . import traffic
from .contenders import Contender
from .measures import Run
from .results import Figures
from .workload import Workload

_APPS = Path(__file__).with_name("apps")
_CLIENTS = 2
_LEAKING, _SLOW = r"/wiki/|GET /search$", r"projects/.*/search$|/admin/users$"
_PLANTED = "planted"


def lineup(server: Contender) -> list[Contender]:
    return [server, replace(server, setup=_PLANTED)] if server.is_refork else []


def plant(server: Contender, load: Workload) -> Contender:
    if server.setup != _PLANTED:
        return server
    if load.site.is_rack:
        return server.configured({"app": _APPS / "planted.ru"})
    return server.configured({"app": "planted:app", "env": {"PYTHONPATH": str(_APPS)}})


async def measure(run: Run) -> Figures:
    server = run.server
    assert isinstance(server, Server)
    pages = run.workload.pages(run.seed)
    run.requests = await traffic.closed_loop(run.port, pages, _CLIENTS, run.seconds)
    print(server.command("routes", "--sort=memory").stdout, file=sys.stderr)

    def ranked(column: str) -> list[Json]:
        answer = server.command("routes", "--json", "--sort", column).stdout
        return list(json.loads(answer)["routes"])

    def place(column: str, pattern: str) -> int:
        places = enumerate(ranked(column), 1)
        return next(at for at, route in places if re.search(pattern, route["route"]))

    routes = ranked("memory")
    leaks = [bool(re.search(_LEAKING, route["route"])) for route in routes if route["leaking"]]
    figures: Figures = {
        "requests": len(run.requests),
        "leak_place": place("memory", _LEAKING),
        "slow_place": place("p99", _SLOW),
        "leak_found": sum(leaks),
        "other_leaks": len(leaks) - sum(leaks),
    }
    return figures | run.failures()
