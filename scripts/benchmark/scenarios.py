"""The scenarios: for each, the apps, the line-up of servers and the measure."""

import itertools
from collections.abc import Callable, Coroutine
from dataclasses import dataclass, replace
from typing import Literal

from support.server import merge

from . import culprits, front, jobs, measures, survey, tails
from .contenders import Contender, deployable
from .results import Figures
from .workload import Workload
from .workloads import APPS

REDMINES = ("redmine5", "redmine6")
REFORKS_OFF = "reforks off"
_REAL = (*REDMINES, "wagtail", "superset", "blog", "shop", "depot")
_SMALL = ("mixed", "mixed-wsgi")
_NEVER = 10**9
_SLOW_POOL = {"paths": ["/slow"], "workers": 2, "threads": 4, "limits": {"queue_length": 8}}


@dataclass(frozen=True)
class Scenario:
    title: str
    apps: tuple[str, ...]
    # The set-ups in which a server takes part, if any.
    lineup: Callable[[Contender], list[Contender]]
    measure: Callable[[measures.Run], Coroutine[None, None, Figures]] | tails.InTurns
    # In the quick preset.
    seconds: float
    rounds: int = 1
    # Of an open loop, as a share of the first peer's capacity.
    load: float = 0
    # For settings that depend on the app.
    prepare: Callable[[Contender, Workload], Contender] = lambda server, _: server
    # A table for each app, a row for each app, or a row for each pair with reforks on and off.
    # Jobs have tables that end with what their processes add.
    layout: Literal["tables", "rows", "pairs", "jobs"] = "tables"


def _shaped(server: Contender, workers: int, threads: int) -> Contender:
    setup = f"{workers} worker{'s' * (workers > 1)}" + (f" of {threads} threads" * (threads > 1))
    return replace(server, workers=workers, threads=threads, setup=setup)


def _single_request(server: Contender) -> list[Contender]:
    return [server] if server.threads == 1 else []


def _on_command(server: Contender) -> list[Contender]:
    return [server.configured({"refork": {"after": [_NEVER]}})] if server.is_refork else []


def _using_every_worker(server: Contender) -> Contender:
    return server.configured({"scheduling": "fifo"})


def _in_use(workers: int) -> Callable[[Contender], list[Contender]]:
    return lambda server: _single_request(replace(_using_every_worker(server), workers=workers))


def _off_and_on(server: Contender) -> list[Contender]:
    server = _using_every_worker(server)
    off = replace(server, config=merge(server.config, {"refork": {"after": "off"}}))
    setup = ", ".join(filter(None, [server.setup, REFORKS_OFF]))
    return [replace(off, setup=setup), server] if server.is_refork else []


def _off_and_on_with(*shapes: tuple[int, int]) -> Callable[[Contender], list[Contender]]:
    """Each shape is the workers and their threads."""
    return lambda server: [
        each for shape in shapes for each in _off_and_on(_shaped(server, *shape))
    ]


def _two_workers(server: Contender) -> list[Contender]:
    return [] if server.name == "gunicorn-tuned" else [replace(server, workers=2)]


def _promoted_at_will(server: Contender) -> list[Contender]:
    return _on_command(replace(server, workers=1).configured({"refork": {"probation": "1ms"}}))


def _few_and_many(server: Contender) -> list[Contender]:
    """With no refork, whose cost goes by the number of workers and not by that of requests."""
    return [_shaped(ours, workers, 1) for ours in _on_command(server) for workers in (8, 256)]


def _sharing_or_not(server: Contender) -> list[Contender]:
    if server.is_refork:
        return [_shaped(server, 2, 1), _shaped(server, 1, 2), _shaped(server, 2, 4)]
    return [_shaped(server, 2, 4)] if server.threads > 1 else []


def _one_fiber_worker(server: Contender) -> list[Contender]:
    return [replace(server, workers=1).configured({"fibers": 1000})] if server.is_refork else []


def _with_slow_pool(server: Contender) -> list[Contender]:
    """With no refork, which would fall into one kind of spell and not the other."""
    return _on_command(replace(server, workers=2).configured({"pools": {"slow": _SLOW_POOL}}))


def _ours(server: Contender) -> list[Contender]:
    return [server] if server.is_refork else []


def _fifo(server: Contender) -> Contender:
    return replace(server.configured({"scheduling": "fifo"}), setup="fifo")


def _and_fifo(server: Contender) -> list[Contender]:
    return [server, _fifo(server)] if server.is_refork else _single_request(server)


def _tuned(server: Contender) -> list[Contender]:
    """On 2 CPUs, a peer's tail is shortest with as many workers."""
    if server.is_refork:
        return [server, _shaped(server, 2, 1), _shaped(server, 2, 4)]
    return [_shaped(server, 2, server.threads)]


def _tuned_to_wait(server: Contender) -> list[Contender]:
    """Requests that wait for half of their time need more workers than CPUs."""
    if server.is_refork:
        return [server, _shaped(server, 2, 4)]
    return [_shaped(server, 2, server.threads) if server.threads > 1 else _shaped(server, 6, 1)]


def _deploying(server: Contender) -> list[Contender]:
    return [server] if server.is_refork else deployable(replace(server, workers=2))


def _fixed_and_elastic(server: Contender) -> list[Contender]:
    fixed = _shaped(server, 32, 1)
    elastic = replace(server.configured({"workers": "2..32"}), setup="2..32 workers")
    return [fixed, elastic] if server.is_refork else _single_request(fixed)


def _with_warm_up_urls(server: Contender, load: Workload) -> Contender:
    """One URL of each kind in the mix, from other requests than any that are measured."""
    kinds = (replace(load, mix={template: 1}).pages(seed=0) for template in load.mix)
    urls = [page.path for pages in kinds for page in itertools.islice(pages, 1)]
    return server.configured({"warmup": {"urls": urls}})


SCENARIOS = {
    "busy": Scenario(
        "Memory and throughput at full load, from boot",
        (*REDMINES, "wagtail"),
        lambda server: [server],
        measures.busy,
        seconds=25,
    ),
    "workers": Scenario(
        "What a worker costs, with all 8 in use",
        (*REDMINES, "redmine6-3.4", "redmine6-jemalloc", "wagtail", "wagtail-3.13", "superset"),
        _in_use(8),
        measures.worker_cost,
        seconds=30,
    ),
    "workers32": Scenario(
        "What a worker costs, with all 32 in use",
        ("redmine6", "wagtail-3.13"),
        _in_use(32),
        measures.worker_cost,
        seconds=60,
    ),
    "asgi": Scenario(
        "An ASGI app at full load, with all 8 workers in use",
        ("depot",),
        lambda server: [server],
        measures.worker_cost,
        seconds=30,
    ),
    "peak": Scenario(
        "The peak against reforks off",
        _REAL,
        _off_and_on_with((8, 1)),
        measures.peak,
        seconds=25,
        layout="pairs",
    ),
    "peak-few": Scenario(
        "The peak against reforks off, with few workers",
        _REAL,
        _off_and_on_with((2, 1), (4, 1)),
        measures.peak,
        seconds=25,
        layout="pairs",
    ),
    "survey": Scenario(
        "A survey of unmodified apps, against reforks off",
        ("redmine6-api", *survey.APPS),
        _off_and_on_with((8, 1)),
        measures.survey,
        seconds=25,
        layout="pairs",
    ),
    "rare": Scenario(
        "The peak against reforks off, after 20 routes that are each asked for once",
        ("redmine6", "wagtail-3.13"),
        _off_and_on_with((8, 1)),
        measures.rare_routes,
        seconds=25,
        layout="pairs",
    ),
    "websockets": Scenario(
        "The peak against reforks off, with 24 open websockets",
        ("blog",),
        _off_and_on_with((4, 3), (8, 1)),
        measures.websockets,
        seconds=25,
        layout="pairs",
    ),
    "generations": Scenario(
        "The mold's size over many generations",
        ("redmine6", "wagtail-3.13", *(app for app in APPS if app.startswith("churn-"))),
        _promoted_at_will,
        measures.generations,
        seconds=100,
        layout="rows",
    ),
    "stack": Scenario(
        "Apps with background jobs, telemetry and native threads, with every worker busy",
        ("blog", "shop"),
        _off_and_on,
        measures.stack,
        seconds=60,
    ),
    "jobs": Scenario(
        "4 busy job processes beside 2 workers",
        tuple(jobs.QUEUES),
        jobs.lineup,
        jobs.measure,
        seconds=20,
        prepare=jobs.prepare,
        layout="jobs",
    ),
    "jobs-speed": Scenario(
        "2 forked and 2 booted job processes on one queue",
        tuple(jobs.QUEUES),
        _ours,
        jobs.side_by_side,
        seconds=20,
        prepare=jobs.prepare_both,
        layout="rows",
    ),
    "latency": Scenario(
        "Latency at half load, from boot",
        REDMINES,
        _single_request,
        measures.latency,
        seconds=30,
        load=0.5,
    ),
    "roll": Scenario(
        "Latency during a roll", REDMINES, _on_command, measures.roll, seconds=30, load=0.5
    ),
    "hello": Scenario(
        "Hello world on 2 workers, with keep-alive",
        ("hello-rack", "hello-wsgi"),
        _two_workers,
        measures.hello,
        seconds=2,
        rounds=3,
    ),
    "hello-asgi": Scenario(
        "Hello world in ASGI on 2 workers, with keep-alive",
        ("hello-asgi",),
        _two_workers,
        measures.hello,
        seconds=2,
        rounds=3,
    ),
    "front": Scenario(
        "TLS, HTTP/2 and static files, alone and behind nginx",
        ("hello-rack",),
        front.lineup,
        front.measure,
        seconds=2,
        rounds=3,
        prepare=front.prepare,
    ),
    "monitor": Scenario(
        "The monitor's own cost", ("hello-rack",), _few_and_many, measures.monitor, seconds=6
    ),
    "contention": Scenario(
        "Two requests that compute and wait, alone and at once",
        ("mixed",),
        _sharing_or_not,
        measures.contention,
        seconds=6,
    ),
    "fibers": Scenario(
        "1,000 one-second waits in one fiber worker",
        ("mixed", "mixed-ruby4"),
        _one_fiber_worker,
        measures.fibers,
        seconds=1,
        rounds=3,
    ),
    "pools": Scenario(
        "The main pool beside a flooded one",
        ("mixed",),
        _with_slow_pool,
        measures.pools,
        seconds=16,
    ),
    "reload": Scenario(
        "From a reload until 30 s after its end, at half load",
        ("redmine6",),
        _deploying,
        tails.reload,
        seconds=30,
        load=0.5,
    ),
    "boot": Scenario(
        "The 30 s from readiness with `warmup.urls`, at half load",
        ("redmine6",),
        _ours,
        tails.boot,
        seconds=30,
        load=0.5,
        prepare=_with_warm_up_urls,
    ),
    "warm": Scenario("Warm, at 70% load", ("redmine6",), _tuned, tails.InTurns(0.7), seconds=24),
    "warm-delayed": Scenario(
        "Warm, at 70% load, with a database that is further away",
        ("redmine6-delayed",),
        _tuned_to_wait,
        tails.InTurns(0.7),
        seconds=24,
    ),
    "flood": Scenario(
        "Quick requests beside a flood of a 2 s route", _SMALL, _and_fifo, tails.flood, seconds=7
    ),
    "overload": Scenario(
        "Twice the capacity, from clients that give up after 2 s",
        _SMALL,
        _and_fifo,
        tails.overload,
        seconds=10,
    ),
    "slowdown": Scenario(
        "A database that slows from 5 to 250 ms", _SMALL, _fixed_and_elastic, tails.slowdown, 9
    ),
    "waiting": Scenario(
        "Throughput with a database that is further away",
        ("redmine6-delayed",),
        _and_fifo,
        tails.waiting,
        seconds=15,
    ),
    "culprits": Scenario(
        "What `refork routes` says of a planted leak and a planted slow route",
        (*REDMINES, "wagtail"),
        culprits.lineup,
        culprits.measure,
        seconds=45,
        prepare=culprits.plant,
    ),
}
