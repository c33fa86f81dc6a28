"""Strikes random workers and molds with KILL, STOP and TERM, during reforks and reloads under load.

It passes if the server stays up and returns to full strength, no request runs twice or goes
unanswered, and only requests that were running in a killed or halted worker fail.
"""

import argparse
import os
import random
import signal
import sys
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from . import Client, Load
from .conformance import MODES, SUBJECTS, AppServer, Subject
from .processes import stat, tree

SIGNALS = (signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM)
CONFIG = {
    "workers": 4,
    "refork": {"after": [10], "probation": "200ms"},
    "timeouts": {"stopped": "300ms"},
}
STRIKES_PER_ROUND = 25
# How long after a signal is sent its target's threads may still be running.
DELIVERY_SECONDS = 1


class Strike(NamedTuple):
    signal: signal.Signals
    role: str
    pid: int
    at: float


class Answer(NamedTuple):
    status: int
    sent: float
    answered: float


@dataclass
class Report:
    figures: dict[str, object] = field(default_factory=dict)
    violations: list[str] = field(default_factory=list)


def strike(server: AppServer, chance: random.Random) -> Strike | None:
    """Any child of the monitor, even one that it has not heard from yet. None if that has gone."""
    children = sorted(pid for pid, found in tree(server.pid).items() if found.parent == server.pid)
    number, place = chance.choice(SIGNALS), chance.random()
    try:
        pid = children[int(place * len(children))]
        handle = os.pidfd_open(pid)
    except (IndexError, ProcessLookupError):
        return None
    try:
        # The handle cannot reach a later owner of the pid, and this shows that it is not one now.
        if not (found := stat(pid)) or found.parent != server.pid:
            return None
        role = "worker" if b"refork worker" in Path(f"/proc/{pid}/cmdline").read_bytes() else "mold"
        at = time.monotonic()
        signal.pidfd_send_signal(handle, number)
        return Strike(number, role, pid, at)
    except (FileNotFoundError, ProcessLookupError):
        return None
    finally:
        os.close(handle)


def post(client: Client, number: int) -> Answer:
    sent = time.monotonic()
    status = client.post(f"/sleep?seconds={number % 4 * 0.005}&tag={number}", b"x").status
    return Answer(status, sent, time.monotonic())


def judge(server: AppServer, load: Load, strikes: list[Strike]) -> list[str]:
    violations = [f"request {number} went unanswered: {why!r}" for number, why in load.failures]
    runs = defaultdict(list)
    for entry in server.journal("ran"):
        runs[int(entry.detail)].append(entry.pid)
    violations += [f"request {n} ran in {pids}" for n, pids in runs.items() if len(pids) > 1]

    fatal = [each for each in strikes if each.signal != signal.SIGTERM]
    blamed: Counter[int] = Counter()
    # A request can be struck before the app notes it. Those come last, and take what blame is left.
    for number, answer in sorted(load.results.items(), key=lambda item: item[0] not in runs):
        if answer.status == 200:
            violations += [] if number in runs else [f"request {number} succeeded but never ran"]
            continue
        suspects = [
            each.pid
            for each in fatal
            if runs.get(number, [each.pid]) == [each.pid]
            and answer.sent - DELIVERY_SECONDS <= each.at <= answer.answered
            and blamed[each.pid] < server.subject.concurrency
            and (number in runs or each.role == "worker")
        ]
        if answer.status == 502 and suspects:
            blamed[suspects[0]] += 1
        else:
            where = runs.get(number, "no worker")
            violations.append(f"request {number} got {answer.status} unstruck, in {where}")
    return violations


def run(subject: Subject, count: int, seed: int, keep_log: Path | None = None) -> Report:
    chance, strikes, recoveries = random.Random(seed), list[Strike](), []
    started = time.monotonic()
    with AppServer(subject, CONFIG) as server:
        try:
            limits = {"requests": 1000 * count, "seconds": 60 + 3 * count}
            with Load(server.address, post, clients=6, pause=0.01, check=False, **limits) as load:
                while len(strikes) < count:
                    server.signal(signal.SIGHUP)
                    goal = min(count, len(strikes) + STRIKES_PER_ROUND)
                    while len(strikes) < goal:
                        server.require_running()
                        load.wait_for(chance.randrange(20))
                        strikes += filter(None, [strike(server, chance)])
                    server.wait_for_full_strength()
                    recoveries.append(time.monotonic() - strikes[-1].at)
            # The load may have ended before it could prove the last refork.
            server.wait_for_rest(older_molds=1)
            server.command("reload")
            status = server.wait_for_rest()
            violations = judge(server, load, strikes)
            known = {server.pid, *(each["pid"] for each in status["workers"] + status["molds"])}
            violations += [f"process {pid} is astray" for pid in set(server.pids()) - known]
            events = Counter(event["event"] for event in server.events())
        finally:
            if keep_log:
                keep_log.write_bytes((server.directory / "refork.log").read_bytes())
    answers = load.results.values()
    figures = {
        "strikes": dict(sorted(Counter(f"{s.signal.name[3:]} {s.role}" for s in strikes).items())),
        "requests": load.completed,
        "failed": sum(answer.status != 200 for answer in answers),
        "rolls begun": events["refork"],
        "rolls completed": events["rolled"],
        "boots": events["booting"],
        "slowest answer": f"{max(each.answered - each.sent for each in answers):.2f}s",
        "slowest return to full strength": f"{max(recoveries):.2f}s",
        "duration": f"{time.monotonic() - started:.0f}s",
    }
    return Report(figures, violations)


def main() -> int:
    subjects = {str(subject): subject for subject in SUBJECTS}
    parser = argparse.ArgumentParser(prog="scripts/chaos", description=__doc__)
    parser.add_argument(
        "subjects",
        nargs="*",
        metavar="SUBJECT",
        help=f"of {', '.join(subjects)}; by default, each mode of each mold",
    )
    parser.add_argument("--strikes", type=int, default=1000, help="for each subject (1000)")
    parser.add_argument("--seed", type=int, default=1, help="of the signals, targets and gaps (1)")
    parser.add_argument("--log", type=Path, help="where to keep the last server's log")
    options = parser.parse_args()
    if unknown := set(options.subjects) - set(subjects):
        parser.error(f"no subject is named {unknown.pop()}; choose from {', '.join(subjects)}")
    if not 1 <= options.strikes <= 100_000:
        parser.error("--strikes must be from 1 to 100000")
    for subject in [subjects[name] for name in options.subjects] or MODES:
        print(f"{subject}: {options.strikes} strikes, seed {options.seed}", flush=True)
        report = run(subject, options.strikes, options.seed, options.log)
        for name, figure in report.figures.items():
            print(f"  {name}: {figure}")
        print(*[f"  FAILED: {each}" for each in report.violations] or ["  passed"], sep="\n")
        if report.violations:
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
