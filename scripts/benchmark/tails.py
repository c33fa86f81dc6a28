"""Measures of the tail through deploys, slow routes, slow databases and overload.

A figure that is a list holds latencies, and stands for their p99 over all rounds together.
"""

import asyncio
import itertools
import math
import signal
import time
from collections.abc import Iterable
from dataclasses import dataclass

from support import Server, wait_until
from support.processes import is_alive

from . import measures, traffic, usage
from .measures import Run
from .results import Figures
from .traffic import Page, Sample

_WARM_UP_CLIENTS = 8
# By count, so that a slow machine measures a server that is as warm.
_WARM_UP_REQUESTS = 1500
# Each worker of a peer has a JIT of its own to warm.
_WARM_UP_REQUESTS_EACH = 400
_WINDOW_SECONDS = 30
_SETTLE_SECONDS = 10
_DEPLOY_SECONDS = 180
_SPELL_SECONDS = 3
_GAUGE_SECONDS = 2
_PAGES_A_SECOND = 100
_SLOW_A_SECOND = 6
_PATIENCE_SECONDS = 2
_QUERIES_A_SECOND = 80


def _times(samples: Iterable[Sample]) -> list[float]:
    return [round(sample.ms, 2) for sample in samples]


async def _warm_up(run: Run, seconds: float) -> None:
    pages = run.workload.pages(-run.seed)
    await traffic.closed_loop(run.port, pages, _WARM_UP_CLIENTS, min(run.seconds, seconds))


async def _warm_up_fully(run: Run) -> None:
    pages, answered = run.workload.pages(-run.seed), 0
    jits = 1 if isinstance(run.server, Server) else run.workers
    wanted = max(_WARM_UP_REQUESTS, _WARM_UP_REQUESTS_EACH * jits)
    while answered < min(wanted, 100 * run.seconds):
        answered += len(await traffic.closed_loop(run.port, pages, _WARM_UP_CLIENTS, 2))


async def _window(run: Run, seed: int, seconds: float) -> list[Sample]:
    sent = await traffic.open_loop(run.port, run.workload.pages(seed), run.rate, seconds, seed)
    run.requests += sent
    return sent


async def _settle(run: Run, server: Server) -> None:
    """Until no reload or refork is under way, and the workers have had time to warm."""
    await _warm_up(run, _SETTLE_SECONDS)
    await _wait_for_calm(server)


async def _wait_for_calm(server: Server) -> None:
    await asyncio.to_thread(
        server.wait_until,
        lambda status: status["state"] == "running" and not status["other_workers"],
        timeout=120,
    )


async def _deploy(run: Run) -> float:
    """Returns how long it took until no process of the old release was left."""
    server, began = run.server, time.monotonic()
    if isinstance(server, Server):
        await asyncio.to_thread(server.command, "reload", timeout=_DEPLOY_SECONDS)
    else:
        old = set(server.pids()) - {server.pid}
        server.signal(signal.SIGUSR1)
        while any(map(is_alive, old)):
            assert time.monotonic() < began + _DEPLOY_SECONDS, "the deploy has not ended"
            await asyncio.sleep(0.1)
    return time.monotonic() - began


async def reload(run: Run) -> Figures:
    """The same requests at the same intervals, first to the warm server and then from a reload."""
    await _warm_up_fully(run)
    if isinstance(run.server, Server):
        await _wait_for_calm(run.server)
    seconds = min(run.seconds, _WINDOW_SECONDS)
    warm = await _window(run, run.seed, seconds)
    deploy = asyncio.create_task(_deploy(run))

    def is_early(due: float) -> bool:
        return not deploy.done() or due < deploy.result() + seconds

    times = itertools.takewhile(is_early, traffic.arrivals(run.rate, run.seed))
    sent = await traffic.on_schedule(run.port, run.workload.pages(run.seed), times)
    run.requests += sent
    tails: Figures = {"p99_warm": _times(warm), "p99_reload": _times(sent)}
    return tails | {"reload_seconds": await deploy} | run.failures()


async def boot(run: Run) -> Figures:
    """The load starts at readiness, and is sent again once the server is warm."""
    assert isinstance(run.server, Server)
    ready = run.server.status()["uptime_seconds"]
    early = await _window(run, run.seed, run.seconds)
    await _settle(run, run.server)
    warm = await _window(run, run.seed, run.seconds)
    tails: Figures = {"p99_warm": _times(warm), "p99_deploy": _times(early)}
    return tails | {"ready_seconds": ready} | run.failures()


@dataclass(frozen=True)
class InTurns:
    """Warm servers take turns at the same short spells of requests.

    Near saturation a tail doubles when the machine slows by a tenth, which it does within a minute.
    """

    # As a share of what the first peer has just served, in a closed loop.
    load: float

    async def measure(self, runs: list[Run]) -> list[Figures]:
        for run in runs:
            await _warm_up_fully(run)
            await _wait_for_idleness(run)
        gauge = next((run for run in runs if not isinstance(run.server, Server)), runs[0])
        spells = math.ceil(gauge.seconds / _SPELL_SECONDS)
        cpu_seconds = dict.fromkeys(map(id, runs), 0.0)
        for spell in range(spells):
            seed = gauge.seed * 1000 + spell
            rate = self.load * await _capacity(gauge, -seed)
            first = spell % len(runs)
            for run in runs[first:] + runs[:first]:
                run.rate, before = rate, usage.tree_cpu_seconds(run.server)
                await _window(run, seed, gauge.seconds / spells)
                await _wait_for_idleness(run)
                cpu_seconds[id(run)] += usage.tree_cpu_seconds(run.server) - before
        return [
            {
                "p50": traffic.percentile(run.requests, 50),
                "p99": _times(run.requests),
                "cpu": 1000 * cpu_seconds[id(run)] / len(run.requests),
                "rate": len(run.requests) / run.seconds,
                **run.failures(),
            }
            for run in runs
        ]


async def _capacity(run: Run, seed: int) -> float:
    began, pages = time.monotonic(), run.workload.pages(seed)
    answers = await traffic.closed_loop(run.port, pages, _WARM_UP_CLIENTS, _GAUGE_SECONDS)
    return len(answers) / (time.monotonic() - began)


async def _wait_for_idleness(run: Run) -> None:
    """What is left of a refork must not slow the next server's requests."""
    await asyncio.to_thread(wait_until, lambda: usage.is_idle(run.server), "an idle server", 120)


async def flood(run: Run) -> Figures:
    """The same quick requests alone, and beside more of a 2 s route than the workers can serve."""
    pages = itertools.repeat(Page("/quick"))

    async def quick() -> list[Sample]:
        return await traffic.open_loop(run.port, pages, _PAGES_A_SECOND, run.seconds, run.seed)

    await traffic.closed_loop(run.port, pages, 2, 1)
    quiet = await quick()
    reports = itertools.repeat(Page("/report"))
    slow = traffic.open_loop(run.port, reports, _SLOW_A_SECOND, run.seconds, -run.seed)
    flooded, flooding = await asyncio.gather(quick(), slow)
    run.requests = quiet + flooded + flooding
    return {"p99_quiet": _times(quiet), "p99_flooded": _times(flooded)} | run.failures()


async def overload(run: Run) -> Figures:
    """Twice as many requests as a closed loop gets answered, from clients that give up."""
    pages, calibration = itertools.repeat(Page("/page")), min(run.seconds, 4)
    began = time.monotonic()
    answers = len(await traffic.closed_loop(run.port, pages, _WARM_UP_CLIENTS, calibration))
    capacity = answers / (time.monotonic() - began)
    impatient = itertools.repeat(Page("/page", patience=_PATIENCE_SECONDS))
    sent = await traffic.open_loop(run.port, impatient, 2 * capacity, run.seconds, run.seed)
    run.requests, end = sent, sent[0].due + run.seconds
    in_time = sum(s.status == 200 and s.due + s.ms / 1000 <= end for s in sent)
    refused = sum(sample.status not in (0, 200) for sample in sent)
    return {"capacity": capacity, "in_time": in_time / run.seconds / capacity, "failed": refused}


async def slowdown(run: Run) -> Figures:
    """The database's answers take 5 ms for a fifth of the time, and then 250 ms."""
    fast = int(_QUERIES_A_SECOND * run.seconds / 5)
    slow = itertools.repeat(Page("/query?250"))
    pages = itertools.chain(itertools.repeat(Page("/query?5"), fast), slow)
    before = sum(usage.memory(pid).pss_mib for pid in run.server.pids())
    run.requests = await traffic.open_loop(
        run.port, pages, _QUERIES_A_SECOND, run.seconds, run.seed
    )
    return {"p99": _times(run.requests), "pss_before": before} | run.failures()


async def waiting(run: Run) -> Figures:
    """`busy` on a warm server, with the share of their time that its requests wait when alone."""
    await _warm_up_fully(run)
    pids, began = run.server.pids(), time.monotonic()
    before = {pid: usage.cpu_seconds(pid) for pid in pids}
    await traffic.closed_loop(run.port, run.workload.pages(run.seed), 1, min(run.seconds, 3))
    cpu = sum(max(usage.cpu_seconds(pid) - spent, 0) for pid, spent in before.items())
    share = 1 - cpu / (time.monotonic() - began)
    run.started = time.monotonic()
    figures = await measures.busy(run)
    return (
        {name: figures[name] for name in ("throughput", "pss_peak", "pss")}
        | {"waits": share}
        | run.failures()
    )
