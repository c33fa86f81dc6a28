"""What is done to one running server, and the figures that come of it."""

import asyncio
import contextlib
import csv
import itertools
import math
import multiprocessing
import statistics
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from harness import Daemon, Server

from . import traffic, usage
from .traffic import Page, Sample, percentile
from .workloads import Workload

Figures = dict[str, float]

_BUSY_CLIENTS = 16
# A roll counts until this long after it, because new workers are slow on their first requests.
_ROLL_WAKE_SECONDS = 1
_BETWEEN_ROLLS_SECONDS = 5
_SPELL_SECONDS = 4


@dataclass
class Run:
    server: Daemon
    port: int
    workload: Workload
    seconds: float
    # The round's number. Every server of a round gets the same requests at the same times.
    seed: int
    # Requests a second, in an open loop.
    rate: float
    sample_seconds: float
    started: float = field(default_factory=time.monotonic)
    requests: list[Sample] = field(default_factory=list)
    timeline: list[list[usage.Memory]] = field(default_factory=list)

    def sampling_memory(self) -> contextlib.AbstractContextManager[None]:
        return usage.sampling(self.server, self.sample_seconds, self.timeline)

    def memory(self) -> Figures:
        totals = [sum(process.pss_mib for process in sample) for sample in self.timeline]
        return {
            "pss": statistics.mean(totals),
            "pss_late": statistics.mean(totals[len(totals) // 2 :]),
            "pss_peak": max(totals),
        }

    def failures(self) -> Figures:
        return {"failed": sum(sample.status != 200 for sample in self.requests)}

    def save(self, records: Path) -> None:
        """Times are seconds from the start of the load, whose Unix time is in `started`."""
        (records / "started").write_text(f"{time.time() - time.monotonic() + self.started:.3f}\n")
        memory = list(itertools.chain.from_iterable(self.timeline))
        for name, header, rows in (
            ("requests.csv", ("time", *Sample._fields[1:]), self.requests),
            ("memory.csv", usage.Memory._fields, memory),
        ):
            with (records / name).open("w", newline="") as file:
                writer = csv.writer(file, lineterminator="\n")
                writer.writerow(header)
                for moment, *rest in rows:
                    values = [moment - self.started, *rest]
                    writer.writerow(round(v, 3) if isinstance(v, float) else v for v in values)


async def busy(run: Run) -> Figures:
    with run.sampling_memory():
        pages = run.workload.pages(run.seed)
        run.requests = await traffic.closed_loop(run.port, pages, _BUSY_CLIENTS, run.seconds)
    ends = [s.due + s.ms / 1000 - run.started for s in run.requests if s.status == 200]

    def throughput(since: float) -> float:
        return sum(since <= end < run.seconds for end in ends) / (run.seconds - since)

    speeds = {"throughput": throughput(0), "throughput_late": throughput(run.seconds / 2)}
    return run.memory() | speeds | run.failures()


async def latency(run: Run) -> Figures:
    with run.sampling_memory():
        pages = run.workload.pages(run.seed)
        run.requests = await traffic.open_loop(run.port, pages, run.rate, run.seconds, run.seed)
    ranks = {f"p{rank}": percentile(run.requests, rank) for rank in (50, 90, 99)}
    late = (sample for sample in run.requests if sample.due > run.started + run.seconds / 2)
    ranks["p99_late"] = percentile(late, 99)
    counts = {"rate": run.rate, "requests": len(run.requests)}
    return ranks | run.memory() | counts | run.failures()


async def roll(run: Run) -> Figures:
    server, pages = run.server, run.workload.pages(run.seed)
    assert isinstance(server, Server)
    # The steady state to compare with is a warm one, so warm up and roll once first.
    await traffic.closed_loop(run.port, pages, 2, run.seconds / 6)
    server.command("promote")
    await traffic.closed_loop(run.port, pages, _BUSY_CLIENTS, run.seconds / 20)

    load = asyncio.create_task(traffic.open_loop(run.port, pages, run.rate, run.seconds, run.seed))
    windows = []
    while not (await asyncio.wait([load], timeout=_BETWEEN_ROLLS_SECONDS))[0]:
        start = time.monotonic()
        await asyncio.to_thread(server.command, "promote")
        windows.append((start, time.monotonic() + _ROLL_WAKE_SECONDS))
    run.requests = load.result()

    rolling = {s for s in run.requests if any(start <= s.due < end for start, end in windows)}
    during, steady = percentile(rolling, 99), percentile(set(run.requests) - rolling, 99)
    return {
        "p99_steady": steady,
        "p99_roll": during,
        "ratio": during / steady,
        "rolls": len(windows),
        "requests_in_rolls": len(rolling),
        "requests": len(run.requests),
    } | run.failures()


async def hello(run: Run) -> Figures:
    traffic.wrk(run.port, 32, 1)
    totals = traffic.wrk(run.port, 32, run.seconds)
    return {"throughput": totals.per_second, "failed": totals.failed}


async def monitor(run: Run) -> Figures:
    figures: Figures = {}
    failed = 0
    for connections in (8, 256):
        before = usage.cpu_seconds(run.server.pid)
        totals = traffic.wrk(run.port, connections, run.seconds / 2)
        spent = usage.cpu_seconds(run.server.pid) - before
        figures[f"cpu_{connections}"] = spent / totals.requests * 1e6
        failed += totals.failed
    return figures | {"monitor_pss": usage.memory(run.server.pid).pss_mib, "failed": failed}


async def contention(run: Run) -> Figures:
    alone: list[Sample] = []
    paired: list[Sample] = []
    while time.monotonic() < run.started + run.seconds:
        alone += await traffic.burst(run.port, Page("/mixed"), 1)
        for _ in range(3):
            paired += await traffic.burst(run.port, Page("/mixed"), 2)
    run.requests = sorted(alone + paired)
    single, double = (statistics.mean(sample.ms for sample in each) for each in (alone, paired))
    return {"alone": single, "paired": double, "ratio": double / single} | run.failures()


async def fibers(run: Run) -> Figures:
    async with traffic.slow_upstream(seconds=1) as upstream:
        page = Page(f"/upstream?{upstream}")
        await traffic.fetch(run.port, page)
        run.requests = await asyncio.to_thread(traffic.crowd, run.port, page, 1000)
    return {"all_answered": percentile(run.requests, 100)} | run.failures()


async def pools(run: Run) -> Figures:
    """Quiet and flooded spells alternate, with the same arrivals, so that drift favours neither."""
    spells = math.ceil(run.seconds / 2 / _SPELL_SECONDS)
    seconds, pages = run.seconds / 2 / spells, itertools.repeat(Page("/quick"))
    quiet: list[Sample] = []
    flooded: list[Sample] = []
    flood: list[Sample] = []
    await traffic.open_loop(run.port, pages, 100, seconds, run.seed)
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as flooder:
        for seed in range(run.seed * spells, (run.seed + 1) * spells):
            quiet += await traffic.open_loop(run.port, pages, 100, seconds, seed)
            slow = flooder.submit(traffic.flood, run.port, Page("/slow"), 190, seconds, seed)
            flooded += await traffic.open_loop(run.port, pages, 100, seconds, seed)
            flood += slow.result()
    run.requests = quiet + flooded
    before, during = percentile(quiet, 99), percentile(flooded, 99)
    return {
        "p99_quiet": before,
        "p99_flooded": during,
        "ratio": during / before,
        "shed": sum(sample.status == 503 for sample in flood),
    } | run.failures()
