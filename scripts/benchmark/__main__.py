"""Measures refork against its peers, or with `report` renders earlier results."""

import argparse
import resource
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

from support.paths import ROOT, TARGET

from . import chart, headlines, page, runner, tables
from .contenders import PEERS, Contender, variant
from .results import Results
from .scenarios import SCENARIOS, Scenario
from .workloads import APPS

_PAGE = ROOT / "docs/benchmarks.md"
_README = ROOT / "README.md"
# Long enough to hold one roll.
_SMOKE_SECONDS = {"roll": 7}
_SMOKE_RATE = 5.0

_EPILOG = """examples:
  scripts/bench --preset quick
  scripts/bench --scenario busy --app redmine6 --server refork unicorn --seconds 40 --rounds 2
  scripts/bench --scenario latency --app redmine6 --server refork --rate redmine6=25 \\
      --variant no-gc gc.out_of_band=off --variant old binary=../old/refork MALLOC_ARENA_MAX=2
  scripts/bench --scenario busy hello --app wagtail hello-wsgi --server refork \\
      --variant released binary=../released/refork
  scripts/bench --peer thin rack '{ruby} -S thin start -a 127.0.0.1 -p {port} -R {app}'
  scripts/bench report target/bench/*/results.json --docs

A peer's command runs in the app's directory, with {port}, {workers}, {threads}, {app},
{runtime}, {interpreter} and {ruby} (the interpreter, under the app's bundle) filled in.
"""


def parser() -> argparse.ArgumentParser:
    layout = argparse.RawDescriptionHelpFormatter
    made = argparse.ArgumentParser("scripts/bench", None, __doc__, _EPILOG, formatter_class=layout)
    add = made.add_argument
    add(
        "--preset",
        choices=("smoke", "quick", "full"),
        default="full",
        help="seconds a run; short runs; or runs 3 times as long, in 3 rounds",
    )
    add("--scenario", nargs="+", choices=SCENARIOS, metavar="NAME", help=", ".join(SCENARIOS))
    add("--app", nargs="+", choices=APPS, metavar="NAME", help=", ".join(APPS))
    add("--server", nargs="+", metavar="NAME", help=", ".join(["refork", *(p.name for p in PEERS)]))
    add("--rounds", type=int, help="in place of the preset's")
    add("--seconds", type=float, help="of load in each run, in place of the preset's")
    add("--rate", nargs="+", default=[], metavar="APP=N", help="half load; by default, measured")
    add("--sample", type=float, default=0.2, metavar="SECONDS", help="between readings of PSS")
    add(
        "--variant",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "SETTING"),
        help="one more refork, with config.key=VALUE, VARIABLE=VALUE or binary=PATH",
    )
    add(
        "--peer",
        nargs=3,
        action="append",
        default=[],
        metavar=("NAME", "rack|wsgi|asgi", "COMMAND"),
        help="one more server",
    )
    add("--out", type=Path, metavar="DIRECTORY", help="a new one; by default under target/bench")
    add("--list", action="store_true", help="print the runs and make none")
    return made


def chosen_servers(options: argparse.Namespace) -> list[Contender]:
    """Variants always run, and one named refork takes the place of the plain one."""
    variants = {name: variant(name, settings) for name, *settings in options.variant}
    known = {"refork": Contender("refork"), **variants, **{peer.name: peer for peer in PEERS}}
    for name, interface, command in options.peer:
        if interface not in ("rack", "wsgi", "asgi"):
            raise ValueError(f"the peer {name} must be rack, wsgi or asgi, not {interface}")
        known[name] = Contender(name, command, interface)
    names = {*(options.server or known), *variants, *(name for name, _, _ in options.peer)}
    if unknown := names - known.keys():
        raise ValueError(f"no such server: {', '.join(unknown)}; there are {', '.join(known)}")
    return [server for name, server in known.items() if name in names]


def chosen_scenarios(options: argparse.Namespace) -> dict[str, Scenario]:
    def timed(name: str, scenario: Scenario) -> Scenario:
        seconds, rounds = {
            "smoke": (_SMOKE_SECONDS.get(name, 2), 1),
            "quick": (scenario.seconds, scenario.rounds),
            "full": (3 * scenario.seconds, 3),
        }[options.preset]
        return replace(
            scenario, seconds=options.seconds or seconds, rounds=options.rounds or rounds
        )

    names = options.scenario or SCENARIOS
    return {name: timed(name, each) for name, each in SCENARIOS.items() if name in names}


def chosen_rates(options: argparse.Namespace) -> dict[str, float]:
    rates = {app: float(n or 0) for app, _, n in (each.partition("=") for each in options.rate)}
    if not all(app in APPS and rate > 0 for app, rate in rates.items()):
        raise ValueError("a rate is an app and its requests a second, such as redmine6=25")
    return rates


def measure(arguments: list[str]) -> int:
    options = parser().parse_args(arguments)
    try:
        servers, rates = chosen_servers(options), chosen_rates(options)
        cases = list(runner.plan(chosen_scenarios(options), options.app or list(APPS), servers))
        if not cases:
            raise ValueError("no scenario runs those apps on those servers")
        if options.list:
            print(*(f"{case}: {case.seconds:g} s" for case in cases), sep="\n")
            return 0
        directory = (options.out or TARGET / "bench" / time.strftime("%Y%m%d-%H%M%S")).absolute()
        directory.mkdir(parents=True)
    except (ValueError, OSError) as error:
        parser().error(str(error))

    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most, 65536), most))
    minutes = sum(case.seconds for case in cases) / 60
    print(f"{len(cases)} runs, {minutes:.1f} minutes of load, into {directory}", file=sys.stderr)
    if options.preset == "smoke":
        rates = dict.fromkeys(APPS, _SMOKE_RATE) | rates
    # So that the servers are stopped, as at Ctrl-C.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    signal.signal(signal.SIGINT, signal.default_int_handler)
    bench = runner.Runner(directory, options.sample, rates)
    sound = bench.run_all(cases)
    print(tables.markdown(bench.results))
    return 0 if sound else 1


def report(arguments: list[str]) -> int:
    reader = argparse.ArgumentParser("scripts/bench report")
    reader.add_argument("results", nargs="+", type=Path, help="results.json; several add up")
    reader.add_argument("--docs", action="store_true", help=f"rewrite their tables in {_PAGE.name}")
    options = reader.parse_args(arguments)
    try:
        results = Results.load(options.results)
    except (OSError, ValueError, KeyError, TypeError) as error:
        reader.error(f"cannot read the results: {error}")
    if not options.docs:
        print(tables.markdown(results))
        return 0
    _PAGE.write_text(page.updated(_PAGE.read_text(), results))
    if chart.SCENARIOS.issubset(run.scenario for run in results.runs):
        _PAGE.with_suffix(".svg").write_text(chart.svg(results))
    if missing := headlines.missing(results):
        print(f"{_README.name} is left as it is, for lack of: {missing}", file=sys.stderr)
    else:
        _README.write_text(headlines.updated(_README.read_text(), results))
    return 0


sys.exit(report(sys.argv[2:]) if sys.argv[1:2] == ["report"] else measure(sys.argv[1:]))
