"""What is done to one running server, and the figures that come of it."""

import asyncio
import contextlib
import csv
import itertools
import math
import multiprocessing
import statistics
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

from support import Daemon, Load, Server
from support.real_apps import cable

from . import traffic, usage
from .results import Figures
from .traffic import Page, Sample, percentile
from .workload import Workload

_BUSY_CLIENTS = 16
_WRITING_USERS = 2
# A roll counts until this long after it, because new workers are slow on their first requests.
_ROLL_WAKE_SECONDS = 1
_WARM_UP_SECONDS = 15
# After a roll, enough for every worker to have served.
_SETTLING_CLIENTS = 8
_SETTLE_SECONDS = 1.5
_SPELL_SECONDS = 4
# The promotions of `generations`, for each second that it is given, and the requests before each.
_GENERATIONS_A_SECOND = 3
_GENERATION_REQUESTS = 10
_WEBSOCKETS = 24
_STATUS_SECONDS = 2
# Reading memory takes CPU, so that is done less often where latency is measured.
_LATENCY_SAMPLE_SECONDS = 2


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
    workers: int
    started: float = field(default_factory=time.monotonic)
    requests: list[Sample] = field(default_factory=list)
    timeline: list[list[usage.Memory]] = field(default_factory=list)

    def sampling_memory(self) -> contextlib.AbstractContextManager[None]:
        interval = _LATENCY_SAMPLE_SECONDS if self.rate else self.sample_seconds
        return usage.sampling(self.server, interval, self.timeline)

    def memory(self) -> Figures:
        totals = [sum(process.pss_mib for process in sample) for sample in self.timeline]
        return {
            "pss_peak": max(totals),
            "pss": statistics.mean(totals),
            "pss_late": statistics.mean(totals[len(totals) // 2 :]),
        }

    def failures(self) -> Figures:
        return {"failed": sum(sample.has_failed for sample in self.requests)}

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


async def busy(run: Run, clients: int = _BUSY_CLIENTS, ramp: float = 0) -> Figures:
    with run.sampling_memory():
        pages = run.workload.pages(run.seed)
        run.requests = await traffic.closed_loop(run.port, pages, clients, run.seconds, ramp)
    ends = [s.due + s.ms / 1000 - run.started for s in run.requests if not s.has_failed]

    def throughput(since: float) -> float:
        return sum(since <= end < run.seconds for end in ends) / (run.seconds - since)

    speeds: Figures = {"throughput": throughput(0), "throughput_late": throughput(run.seconds / 2)}
    return run.memory() | speeds | run.failures()


async def worker_cost(run: Run) -> Figures:
    """The clients join slowly, since 32 cold workers on 2 CPUs would time their requests out."""
    figures = await busy(run, 2 * run.workers, run.seconds / 3)
    late = usage.workers_in_use(run.timeline[(len(run.timeline) - 1) // 2 :], run.server.pid)
    cost: Figures = {
        "private": statistics.mean(worker.private_mib for sample in late for worker in sample),
        "in_use": statistics.median(map(len, late)),
    }
    return (
        _only(figures, "pss_peak", "pss_late") | cost | _only(figures, "throughput_late", "failed")
    )


def _only(figures: Figures, *names: str) -> Figures:
    return {name: figures[name] for name in names}


async def peak(run: Run) -> Figures:
    """`worker_cost` of refork alone, in short."""
    assert isinstance(run.server, Server)
    figures = await worker_cost(run)
    generation: Figures = {"generation": run.server.status()["generation"]}
    beside: Figures = {
        "pss_beside_heir": max(usage.pss_beside_heir(each, run.workers) for each in run.timeline)
    }
    return _only(figures, "pss_peak", "pss_late", "in_use") | beside | generation | run.failures()


async def rare_routes(run: Run) -> Figures:
    """`peak`, after routes that never come again, for which the first mold has to stay."""
    for path in run.workload.rare_paths:
        sample = await traffic.fetch(run.port, Page(path, run.workload.admin_cookie))
        assert sample.status == 200, f"{path} got {sample.status}"
    return await peak(run)


async def survey(run: Run) -> Figures:
    """`peak`, once the app has been given what its pages need."""
    for page in run.workload.first_pages():
        sample = await traffic.fetch(run.port, page)
        assert not sample.has_failed, f"{page.path} got {sample.status}"
    return await peak(run)


async def websockets(run: Run) -> Figures:
    """`peak`, while Action Cable's clients join over the first third of the run, and stay."""

    def join(clients: contextlib.ExitStack) -> None:
        for _ in range(_WEBSOCKETS):
            clients.enter_context(cable.subscribed(f"127.0.0.1:{run.port}", "ActivityChannel"))
            time.sleep(run.seconds / 3 / _WEBSOCKETS)

    with contextlib.ExitStack() as clients:
        figures, _ = await asyncio.gather(peak(run), asyncio.to_thread(join, clients))
    return figures


async def generations(run: Run) -> Figures:
    """The mold's size, while a worker is promoted after every few requests."""
    server, pages = run.server, run.workload.pages(run.seed)
    assert isinstance(server, Server)
    sizes = []
    for _ in range(math.ceil(run.seconds * _GENERATIONS_A_SECOND)):
        for page in itertools.islice(pages, _GENERATION_REQUESTS):
            run.requests.append(await traffic.fetch(run.port, page))
        server.command("promote", timeout=120)
        sizes.append(usage.anonymous_mib(server.status()["mold"]["pid"]))
    quarters = (sizes[n * len(sizes) // 4 : (n + 1) * len(sizes) // 4] or sizes for n in range(4))
    largest: Figures = {f"mold_{n}": max(quarter) for n, quarter in enumerate(quarters, 1)}
    counts: Figures = {
        "generation": server.status()["generation"],
        "full_collections": len(server.events("full_collection")),
    }
    return largest | counts | run.failures()


async def stack(run: Run) -> Figures:
    """`busy`, beside users whose journeys start the threads and connections that hinder a fork."""
    server, journey = run.server, run.workload.journey
    assert isinstance(server, Server)
    assert journey
    with Load(server.address, journey, clients=_WRITING_USERS, pause=1, check=False) as users:
        figures, in_use = await asyncio.gather(busy(run), _workers_in_use(run, server))
    for failure in users.failures:
        print(f"journey {failure.number} failed: {failure.cause!r}", file=sys.stderr)
    figures.pop("failed")
    failed = sum(sample.status != 200 for sample in run.requests) + len(users.failures)
    return figures | {
        "in_use": in_use,
        "generation": server.status()["generation"],
        "journeys": len(users.results),
        "failed": failed,
    }


async def _workers_in_use(run: Run, server: Server) -> float:
    """How many answer a request between two readings, as a median over the second half."""

    async def answered() -> set[tuple[int, int]]:
        workers = (await asyncio.to_thread(server.status))["workers"]
        return {(worker["pid"], worker["requests"]) for worker in workers if worker["requests"]}

    await asyncio.sleep(run.seconds / 2)
    readings = [await answered()]
    while len(readings) < 2 or time.monotonic() + _STATUS_SECONDS < run.started + run.seconds:
        await asyncio.sleep(_STATUS_SECONDS)
        readings.append(await answered())
    return statistics.median(len(now - before) for before, now in itertools.pairwise(readings))


async def latency(run: Run) -> Figures:
    with run.sampling_memory():
        pages = run.workload.pages(run.seed)
        run.requests = await traffic.open_loop(run.port, pages, run.rate, run.seconds, run.seed)
    ranks: Figures = {f"p{rank}": percentile(run.requests, rank) for rank in (50, 90, 99)}
    late = (sample for sample in run.requests if sample.due > run.started + run.seconds / 2)
    ranks["p99_late"] = percentile(late, 99)
    counts: Figures = {"rate": run.rate, "requests": len(run.requests)}
    return ranks | run.memory() | counts | run.failures()


async def roll(run: Run) -> Figures:
    """Each roll's requests are sent again, at the same intervals, to the settled server.

    A p99 is made by the chance bursts among the arrivals, so both sides need the same ones.
    """
    server, pages = run.server, run.workload.pages(run.seed)
    assert isinstance(server, Server)
    # The steady state to compare with is a warm one, so warm up and roll once first.
    await traffic.closed_loop(run.port, pages, 2, min(run.seconds / 6, _WARM_UP_SECONDS))
    server.command("promote")
    await traffic.closed_loop(run.port, pages, _BUSY_CLIENTS, 2 * _SETTLE_SECONDS)

    rolling: list[Sample] = []
    steady: list[Sample] = []
    lengths: list[float] = []
    end = time.monotonic() + run.seconds
    while time.monotonic() < end:
        seed = run.seed * 1000 + len(lengths)
        length, sent = await _during_a_roll(run, server, seed)
        await traffic.closed_loop(run.port, pages, _SETTLING_CLIENTS, _SETTLE_SECONDS)
        times = itertools.islice(traffic.arrivals(run.rate, seed), len(sent))
        again = await traffic.on_schedule(run.port, run.workload.pages(seed), times)
        within = sum(s.due < sent[0].due + length + _ROLL_WAKE_SECONDS for s in sent)
        rolling += sent[:within]
        steady += again[:within]
        lengths.append(length)
        run.requests += sent + again
    before, during = percentile(steady, 99), percentile(rolling, 99)
    return {
        "p99_steady": before,
        "p99_roll": during,
        "ratio": during / before,
        "ratio_p90": percentile(rolling, 90) / percentile(steady, 90),
        "roll_seconds": statistics.median(lengths),
        "rolls": len(lengths),
        "requests_in_rolls": len(rolling),
    } | run.failures()


async def _during_a_roll(run: Run, server: Server, seed: int) -> tuple[float, list[Sample]]:
    """How long a refork took that began with the first request, and the requests sent."""

    async def promote() -> float:
        await asyncio.sleep(first)
        began = time.monotonic()
        await asyncio.to_thread(server.command, "promote")
        return time.monotonic() - began

    def is_early(due: float) -> bool:
        return not refork.done() or due < first + refork.result() + _ROLL_WAKE_SECONDS

    first = next(traffic.arrivals(run.rate, seed))
    refork = asyncio.create_task(promote())
    times = itertools.takewhile(is_early, traffic.arrivals(run.rate, seed))
    sent = await traffic.on_schedule(run.port, run.workload.pages(seed), times)
    return await refork, sent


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
