"""Plans the runs, and makes them one at a time."""

import asyncio
import contextlib
import itertools
import re
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import contenders
from .contenders import PEERS, Contender
from .measures import Run
from .results import Figures, Result, Results, number, typical
from .scenarios import SCENARIOS, Scenario
from .tails import InTurns
from .workloads import workload

# Long enough for eight workers to be warm in the second half, on a slow machine too.
_CALIBRATION_SECONDS = 100


@dataclass(frozen=True)
class Case:
    scenario: str
    app: str
    server: Contender
    round: int
    seconds: float

    def __str__(self) -> str:
        return f"{self.scenario} {self.app} {self.server.label} {self.round}"


def plan(
    scenarios: Mapping[str, Scenario], apps: Sequence[str], servers: Sequence[Contender]
) -> Iterator[Case]:
    """Servers take turns, and each round starts with the next, so that drift favours none."""
    for name, scenario in scenarios.items():
        for app in scenario.apps:
            if app not in apps:
                continue
            able = [server for server in servers if server.serves(workload(app))]
            lineup = [setup for server in able for setup in scenario.lineup(server)]
            for turn in range(scenario.rounds if lineup else 0):
                first = turn % len(lineup)
                for server in lineup[first:] + lineup[:first]:
                    yield Case(name, app, server, turn + 1, scenario.seconds)


def _at_once(cases: Sequence[Case]) -> Iterator[list[Case]]:
    """The cases whose servers are up together."""
    for (name, *_), same in itertools.groupby(cases, lambda it: (it.scenario, it.app, it.round)):
        if isinstance(SCENARIOS[name].measure, InTurns):
            yield list(same)
        else:
            yield from ([case] for case in same)


@dataclass
class Runner:
    directory: Path
    sample_seconds: float
    # Half load, by app.
    rates: dict[str, float]
    results: Results = field(default_factory=Results)

    def run_all(self, cases: Sequence[Case]) -> bool:
        """True if every run and request succeeded. One that fails does not stop the others."""
        sound, count = True, 0
        for group in _at_once(cases):
            count += len(group)
            progress = f"[{count}/{len(cases)}]"
            try:
                measured = self._run(group)
            except Exception:
                print(f"{progress} {group[0]}: {traceback.format_exc()}", file=sys.stderr)
                sound = False
                continue
            for case, figures in zip(group, measured, strict=True):
                sound &= not figures["failed"]
                who = (case.scenario, case.app, case.server.label, case.server.is_refork)
                result = Result(*who, case.round, case.seconds, figures)
                shown = ", ".join(f"{key} {number(result.value(key))}" for key in figures)
                print(f"{progress} {case}: {shown}", file=sys.stderr)
                self.results.runs.append(result)
            self.results.save(self.directory / "results.json")
        return sound

    def _run(self, cases: Sequence[Case]) -> list[Figures]:
        measure = SCENARIOS[cases[0].scenario].measure
        with contextlib.ExitStack() as servers:
            runs = [servers.enter_context(self._started(case)) for case in cases]
            if isinstance(measure, InTurns):
                return asyncio.run(measure.measure(runs))
            return [asyncio.run(measure(run)) for run in runs]

    @contextlib.contextmanager
    def _started(self, case: Case) -> Iterator[Run]:
        scenario = SCENARIOS[case.scenario]
        rate = round(self._half_load(case) * 2 * scenario.load, 1) if scenario.load else 0
        records = self.directory / re.sub(r"[^\w.]+", "-", str(case))
        records.mkdir(parents=True, exist_ok=True)
        with (
            workload(case.app).started() as load,
            contenders.running(scenario.prepare(case.server, load), load.site, records) as (
                server,
                port,
            ),
        ):
            timing = (case.seconds, case.round, rate, self.sample_seconds)
            run = Run(server, port, load, *timing, case.server.workers)
            yield run
            run.save(records)

    def _half_load(self, case: Case) -> float:
        """Half of what the first peer, Unicorn or gunicorn, serves when busy and warm."""
        if case.app not in self.rates:
            peer = next(peer for peer in PEERS if peer.serves(workload(case.app)))
            if runs := self.results.by_server("busy", case.app).get(peer.name):
                capacity = typical(runs, "throughput_late")
            else:
                calibration = Case("busy", case.app, peer, 0, _CALIBRATION_SECONDS)
                [figures] = self._run([calibration])
                run = Result("busy", case.app, peer.name, False, 0, 0, figures)
                capacity = run.value("throughput_late")
            self.rates[case.app] = rate = round(capacity / 2, 1)
            print(f"half load is --rate {case.app}={rate}", file=sys.stderr)
        return self.rates[case.app]
