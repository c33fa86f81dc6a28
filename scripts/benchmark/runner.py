"""Plans the runs, and makes them one at a time."""

import asyncio
import re
import sys
import traceback
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from . import contenders
from .contenders import PEERS, Contender
from .measures import Figures, Run
from .results import Result, Results, median, number
from .scenarios import SCENARIOS, Scenario
from .workloads import workload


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
            able = [server for server in servers if server.serves(workload(app).site)]
            lineup = [setup for server in able for setup in scenario.lineup(server)]
            for turn in range(scenario.rounds if lineup else 0):
                first = turn % len(lineup)
                for server in lineup[first:] + lineup[:first]:
                    yield Case(name, app, server, turn + 1, scenario.seconds)


@dataclass
class Runner:
    directory: Path
    sample_seconds: float
    # Half load, by app.
    rates: dict[str, float]
    results: Results = field(default_factory=Results)

    def run_all(self, cases: Sequence[Case]) -> bool:
        """True if every run and request succeeded. One that fails does not stop the others."""
        sound = True
        for count, case in enumerate(cases, 1):
            try:
                figures = self._run(case)
            except Exception:
                print(f"[{count}/{len(cases)}] {case}: {traceback.format_exc()}", file=sys.stderr)
                sound = False
                continue
            sound &= not figures["failed"]
            shown = ", ".join(f"{key} {number(value)}" for key, value in figures.items())
            print(f"[{count}/{len(cases)}] {case}: {shown}", file=sys.stderr)
            who = (case.scenario, case.app, case.server.label, case.server.is_refork)
            self.results.runs.append(Result(*who, case.round, case.seconds, figures))
            self.results.save(self.directory / "results.json")
        return sound

    def _run(self, case: Case) -> Figures:
        scenario = SCENARIOS[case.scenario]
        rate = self._half_load(case) if scenario.at_half_load else 0
        records = self.directory / re.sub(r"[^\w.]+", "-", str(case))
        records.mkdir(parents=True, exist_ok=True)
        with (
            workload(case.app).started() as load,
            contenders.running(case.server, load.site, records) as (server, port),
        ):
            run = Run(server, port, load, case.seconds, case.round, rate, self.sample_seconds)
            figures = asyncio.run(scenario.measure(run))
            run.save(records)
        return figures

    def _half_load(self, case: Case) -> float:
        """Half of what the first peer, Unicorn or gunicorn, serves when busy and warm."""
        if case.app not in self.rates:
            peer = next(peer for peer in PEERS if peer.serves(workload(case.app).site))
            if runs := self.results.by_server("busy", case.app).get(peer.name):
                capacity = median(runs, "throughput_late")
            else:
                calibration = Case("busy", case.app, peer, 0, SCENARIOS["busy"].seconds)
                capacity = self._run(calibration)["throughput_late"]
            self.rates[case.app] = rate = round(capacity / 2, 1)
            print(f"half load is --rate {case.app}={rate}", file=sys.stderr)
        return self.rates[case.app]
