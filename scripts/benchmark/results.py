"""The results file, and the medians drawn from it."""

import json
import math
import os
import platform
import re
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

# A list holds latencies, and stands for their p99.
Figures = dict[str, float | list[float]]


@dataclass(frozen=True)
class Result:
    scenario: str
    app: str
    server: str
    is_refork: bool
    round: int
    seconds: float
    figures: Figures

    def value(self, figure: str) -> float:
        return typical([self], figure)


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    kernel = ".".join(platform.release().split(".")[:2])
    cores = f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"
    return f"{cores}, {memory:.0f} GiB, Linux {kernel}"


@dataclass
class Results:
    machine: str = field(default_factory=describe_machine)
    runs: list[Result] = field(default_factory=list)

    @classmethod
    def load(cls, paths: Sequence[Path]) -> "Results":
        """The runs of several files count as further rounds."""
        files = [json.loads(path.read_text()) for path in paths]
        machines = "; ".join(dict.fromkeys(file["machine"] for file in files))
        return cls(machines, [Result(**run) for file in files for run in file["runs"]])

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self)) + "\n")

    def by_server(self, scenario: str, app: str) -> dict[str, list[Result]]:
        """refork first, and otherwise in the order in which they first ran."""
        servers: dict[str, list[Result]] = {}
        for run in sorted(self.runs, key=lambda run: not run.is_refork):
            if (run.scenario, run.app) == (scenario, app):
                servers.setdefault(run.server, []).append(run)
        return servers


def pooled(runs: Iterable[Result], figure: str) -> list[float]:
    """The latencies of all rounds, if the figure has any."""
    lists = (run.figures[figure] for run in runs)
    return sorted(each for times in lists if isinstance(times, list) for each in times)


def typical(runs: Sequence[Result], figure: str) -> float:
    """The median of the rounds or, of latencies, the p99 of all rounds together."""
    if times := pooled(runs, figure):
        return times[math.ceil(len(times) * 0.99) - 1]
    values = (run.figures[figure] for run in runs)
    return statistics.median(value for value in values if not isinstance(value, list))


def number(value: float) -> str:
    """Three significant digits at least."""
    decimals = 0 if value >= 100 or value == int(value) else 1 if value >= 10 else 2
    return f"{value:,.{decimals}f}"
