"""Measures of the tail through deploys, slow routes, slow databases and overload.

A figure that is a list holds latencies, and stands for their p99 over all rounds together.
"""

import asyncio
import itertools
import time
from collections.abc import Iterable

from support import Server

from . import measures, traffic, usage
from .measures import Run
from .results import Figures
from .traffic import Page, Sample

_WARM_UP_CLIENTS = 8
_WARM_UP_SECONDS = 30
# By count, so that a slow machine measures a server that is as warm.
_WARM_UP_REQUESTS = 1500
_WINDOW_SECONDS = 30
_SETTLE_SECONDS = 10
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
    while answered < min(_WARM_UP_REQUESTS, 50 * run.seconds):
        answered += len(await traffic.closed_loop(run.port, pages, _WARM_UP_CLIENTS, 5))


async def _window(run: Run, seed: int, seconds: float) -> list[Sample]:
    sent = await traffic.open_loop(run.port, run.workload.pages(seed), run.rate, seconds, seed)
    run.requests += sent
    return sent


async def _settle(run: Run, server: Server) -> None:
    """Until no reload or refork is under way, and the workers have had time to warm."""
    await _warm_up(run, _SETTLE_SECONDS)
    await asyncio.to_thread(
        server.wait_until,
        lambda status: status["state"] == "running" and not status["other_workers"],
        timeout=120,
    )


async def reload(run: Run) -> Figures:
    """The same requests at the same intervals, first to the warm server and then from a reload."""
    server, seconds = run.server, min(run.seconds, _WINDOW_SECONDS)
    assert isinstance(server, Server)
    await _warm_up(run, _WARM_UP_SECONDS - _SETTLE_SECONDS)
    warm: list[Sample] = []
    deploying: list[Sample] = []
    lengths: list[float] = []

    async def deploy() -> None:
        began = time.monotonic()
        await asyncio.to_thread(server.command, "reload", timeout=180)
        lengths.append(time.monotonic() - began)

    for number in range(round(run.seconds / seconds)):
        seed = run.seed * 1000 + number
        await _settle(run, server)
        warm += await _window(run, seed, seconds)
        sent, _ = await asyncio.gather(_window(run, seed, seconds), deploy())
        deploying += sent
    tails: Figures = {"p99_warm": _times(warm), "p99_deploy": _times(deploying)}
    return tails | {"reload_seconds": max(lengths)} | run.failures()


async def boot(run: Run) -> Figures:
    """The load starts at readiness, and is sent again once the server is warm."""
    assert isinstance(run.server, Server)
    ready = run.server.status()["uptime_seconds"]
    early = await _window(run, run.seed, run.seconds)
    await _settle(run, run.server)
    warm = await _window(run, run.seed, run.seconds)
    tails: Figures = {"p99_warm": _times(warm), "p99_deploy": _times(early)}
    return tails | {"ready_seconds": ready} | run.failures()


async def warm(run: Run) -> Figures:
    await _warm_up_fully(run)
    with run.sampling_memory():
        sent = await _window(run, run.seed, run.seconds)
    tail: Figures = {"p50": traffic.percentile(sent, 50), "p99": _times(sent)}
    memory = run.memory()
    return (
        tail
        | {"pss_peak": memory["pss_peak"], "pss": memory["pss"], "rate": run.rate}
        | run.failures()
    )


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
