"""The memory and CPU time of a process tree, from /proc."""

import contextlib
import os
import re
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from support import Daemon

# More than an idle worker's heartbeats take in that many seconds.
_SPELL_SECONDS = 2
_IN_USE_SECONDS = 0.015


class Memory(NamedTuple):
    time: float
    pid: int
    pss_mib: float
    private_mib: float
    cpu_seconds: float
    title: str


def _read(pid: int, name: str) -> str:
    """Empty for a process that has just gone."""
    try:
        return Path(f"/proc/{pid}/{name}").read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return ""


def _mib(rollup: str, key: str) -> float:
    return sum(map(int, re.findall(rf"^{key}: +(\d+) kB", rollup, re.MULTILINE))) / 1024


def memory(pid: int, now: float = 0) -> Memory:
    rollup = _read(pid, "smaps_rollup")
    sizes = _mib(rollup, "Pss"), _mib(rollup, "Private_(?:Clean|Dirty)")
    title = _read(pid, "cmdline").replace("\0", " ")[:60].strip()
    return Memory(now, pid, *sizes, cpu_seconds(pid), title)


def anonymous_mib(pid: int) -> float:
    """All that it holds beside files, whether shared or not."""
    return _mib(_read(pid, "smaps_rollup"), "Anonymous")


def cpu_seconds(pid: int, *, with_reaped: bool = False) -> float:
    """User and system time, of all its threads."""
    fields = _read(pid, "stat").rpartition(")")[2].split()
    return sum(map(int, fields[11 : 15 if with_reaped else 13])) / os.sysconf("SC_CLK_TCK")


def tree_cpu_seconds(server: Daemon) -> float:
    """With that of its processes that have exited."""
    return sum(cpu_seconds(pid, with_reaped=True) for pid in server.pids())


def workers_in_use(timeline: Sequence[Sequence[Memory]], master: int) -> list[list[Memory]]:
    """Of readings some seconds apart, the workers that have computed since the one before."""
    spells = {sample[0].time // _SPELL_SECONDS: sample for sample in timeline}
    timeline = [timeline[0], *list(spells.values())[1:-1], timeline[-1]]

    def is_in_use(process: Memory, spent: dict[int, float]) -> bool:
        is_worker = process.pid != master and "mold" not in process.title and process.pss_mib > 0
        return is_worker and process.cpu_seconds - spent.get(process.pid, 0) >= _IN_USE_SECONDS

    spent = ({process.pid: process.cpu_seconds for process in sample} for sample in timeline)
    return [
        [process for process in sample if is_in_use(process, before)]
        for before, sample in zip(spent, timeline[1:], strict=False)
    ]


def pss_beside_heir(sample: Sequence[Memory], workers: int) -> float:
    """Less what one extra worker has to itself. Its id is past those of the pool's own."""
    ids = ((re.match(r"refork worker (\d+) ", process.title), process) for process in sample)
    extras = (process.private_mib for found, process in ids if found and int(found[1]) >= workers)
    return sum(process.pss_mib for process in sample) - max(extras, default=0)


def is_idle(server: Daemon) -> bool:
    def total() -> float:
        return sum(map(cpu_seconds, pids))

    pids = server.pids()
    before = total()
    time.sleep(0.3)
    return total() - before < 0.025 and server.pids() == pids


def _whole_tree(server: Daemon, now: float) -> list[Memory]:
    """Read again if a process has gone meanwhile, whose shared pages would count twice."""
    while True:
        sample = [memory(pid, now) for pid in server.pids()]
        if all(_read(each.pid, "statm")[:2] not in ("", "0 ") for each in sample if each.pss_mib):
            return sample


@contextlib.contextmanager
def sampling(server: Daemon, interval: float, timeline: list[list[Memory]]) -> Iterator[None]:
    """Appends to the timeline from a thread. Each sample walks the tree's page tables, which takes
    CPU from the server."""
    stopping = threading.Event()

    def sample() -> None:
        while True:
            now = time.monotonic()
            timeline.append(_whole_tree(server, now))
            if stopping.wait(now + interval - time.monotonic()):
                return

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield
    finally:
        stopping.set()
        thread.join()
