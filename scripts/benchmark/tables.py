"""Results as Markdown: medians, with the range over the rounds, and ratios."""

from collections.abc import Iterator

from .results import Result, Results, median, number
from .scenarios import SCENARIOS
from .workloads import APPS

# Figures that describe a server, and so have ratios.
COMPARED = {
    "pss": "PSS, MiB",
    "pss_late": "PSS in the second half",
    "pss_peak": "Peak PSS",
    "throughput": "Requests/s",
    "throughput_late": "Requests/s in the second half",
    "p50": "p50, ms",
    "p90": "p90, ms",
    "p99": "p99, ms",
    "p99_late": "p99 in the second half",
    "p99_steady": "Steady p99, ms",
    "p99_roll": "Rolling p99, ms",
    "p99_quiet": "Quiet p99, ms",
    "p99_flooded": "Flooded p99, ms",
    "monitor_pss": "PSS, MiB",
    "cpu_8": "CPU a request with 8 clients, µs",
    "cpu_256": "With 256 clients, µs",
    "alone": "Alone, ms",
    "paired": "At once, ms",
    "all_answered": "All answered in, ms",
}
HEADINGS = COMPARED | {
    "ratio": "Ratio",
    "ratio_p90": "Ratio at p90",
    "roll_seconds": "A refork takes, s",
    "rate": "Offered/s",
    "requests": "Requests",
    "rolls": "Rolls",
    "requests_in_rolls": "Requests in rolls",
    "in_use": "Workers in use",
    "generation": "Last generation",
    "journeys": "Journeys",
    "shed": "Flood refused with 503",
    "failed": "Failed",
}


def markdown(results: Results) -> str:
    lines = [f"Measured on {results.machine}."]
    for name, scenario in SCENARIOS.items():
        cases = {app: servers for app in APPS if (servers := results.by_server(name, app))}
        lines += ["", f"### {scenario.title}"] if cases else []
        for app, servers in cases.items():
            lines += ["", f"{APPS[app][0]}; {_extent(servers)}:", "", *_table(servers)]
    return "\n".join(lines) + "\n"


def _extent(servers: dict[str, list[Result]]) -> str:
    def span(values: set[float]) -> str:
        return " to ".join(dict.fromkeys(map(number, (min(values), max(values)))))

    rounds = span({len(runs) for runs in servers.values()})
    seconds = span({run.seconds for runs in servers.values() for run in runs})
    return f"{rounds} round{'s' * (rounds != '1')} of {seconds} s"


def _table(servers: dict[str, list[Result]]) -> Iterator[str]:
    figures = list(next(iter(servers.values()))[0].figures)
    yield _row("", *(HEADINGS[figure] for figure in figures))
    yield "|---" + "|--:" * len(figures) + "|"
    for server, runs in servers.items():
        yield _row(server, *(_cell(runs, figure) for figure in figures))
    for above, below in _pairs(servers):
        ratios = (_ratio(servers[above], servers[below], figure) for figure in figures)
        yield _row(f"*{above} ÷ {below}*", *ratios)


def _pairs(servers: dict[str, list[Result]]) -> list[tuple[str, str]]:
    """refork against each peer, and its variants and other set-ups against the first."""
    ours = [server for server, runs in servers.items() if runs[0].is_refork]
    peers = [server for server in servers if server not in ours]
    plain = [server for server in ours if server.partition(",")[0] == "refork"] or ours
    return [(one, peer) for one in plain for peer in peers] + [(one, ours[0]) for one in ours[1:]]


def _cell(runs: list[Result], figure: str) -> str:
    values = [run.figures[figure] for run in runs]
    if figure == "failed":
        return number(sum(values))
    spread = f" ({number(min(values))} to {number(max(values))})" if len(set(values)) > 1 else ""
    return number(median(runs, figure)) + spread


def _ratio(above: list[Result], below: list[Result], figure: str) -> str:
    if figure not in COMPARED or not median(below, figure):
        return ""
    return f"*{median(above, figure) / median(below, figure):.2f}*"


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
