"""Results as Markdown: medians, with the range over the rounds, and ratios."""

from collections.abc import Iterator

from . import jobs
from .results import Result, Results, number, pooled, typical
from .scenarios import REFORKS_OFF, SCENARIOS
from .workloads import APPS

# The runs of each app, by server.
ByApp = dict[str, dict[str, list[Result]]]

# Figures that describe a server, and so have ratios.
COMPARED = {
    "private": "A worker's private MiB",
    "pss_peak": "Peak PSS, MiB",
    "pss_beside_heir": "Peak PSS beside one heir",
    "pss": "Mean PSS",
    "pss_late": "PSS in the second half",
    "throughput": "Requests/s",
    "throughput_late": "Requests/s in the second half",
    "over_tls": "Hello world over TLS, requests/s",
    "over_h2": "Over HTTP/2",
    "static": "A file of 2 KiB",
    "p50": "p50, ms",
    "p90": "p90, ms",
    "p99": "p99, ms",
    "p99_late": "p99 in the second half",
    "p99_steady": "Steady p99, ms",
    "p99_roll": "Rolling p99, ms",
    "p99_quiet": "Quiet p99, ms",
    "p99_flooded": "Flooded p99, ms",
    "p99_warm": "Warm p99, ms",
    "p99_deploy": "p99 in the first 30 s",
    "p99_reload": "p99 from the reload on",
    "cpu": "CPU a request, ms",
    "pss_before": "PSS before, MiB",
    "monitor_pss": "PSS, MiB",
    "cpu_8": "CPU a request with 8 clients, µs",
    "cpu_256": "With 256 clients, µs",
    "alone": "Alone, ms",
    "paired": "At once, ms",
    "all_answered": "All answered in, ms",
}
_AGAINST_OFF = ("pss_peak", "pss_beside_heir", "pss_late")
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
    "full_collections": "Full collections",
    "mold_1": "Largest mold in the first quarter, MiB",
    "mold_2": "In the second",
    "mold_3": "In the third",
    "mold_4": "In the last",
    "journeys": "Journeys",
    "jobs_a_second": "Jobs/s",
    "jobs_forked": "Jobs/s of the forks",
    "jobs_booted": "Of the others",
    "back_at_work": "A killed one works again after, s",
    "forked": "Forks of the mold",
    "shed": "Flood refused with 503",
    "reload_seconds": "The reload takes, s",
    "ready_seconds": "Ready after, s",
    "capacity": "Capacity, requests/s",
    "in_time": "Share of it answered in time",
    "waits": "Share that a lone request waits",
    "leak_place": "The leak's place by memory",
    "slow_place": "The slow route's by p99",
    "leak_found": "Called a leak",
    "other_leaks": "Others called a leak",
    "failed": "Failed",
}


def markdown(results: Results) -> str:
    return joined(results.machine, sections(results))


def sections(results: Results) -> dict[str, str]:
    """The tables of each scenario that was run, by its title."""
    found = {}
    for name, scenario in SCENARIOS.items():
        by_app = {
            APPS[app][0]: servers for app in APPS if (servers := results.by_server(name, app))
        }
        if by_app:
            found[scenario.title] = _LAYOUTS[scenario.layout](by_app)
    return found


def _titled(app: str, servers: dict[str, list[Result]], table: Iterator[str]) -> str:
    return "\n".join([f"{app}; {_extent(servers)}:", "", *table])


def _table_for_each_app(by_app: ByApp) -> str:
    return "\n\n".join(_titled(app, servers, _table(servers)) for app, servers in by_app.items())


def _row_for_each_app(by_app: ByApp) -> str:
    """For a scenario whose length is not a time."""
    rows = {
        app if len(servers) == 1 else f"{app}: {server}": runs
        for app, servers in by_app.items()
        for server, runs in servers.items()
    }
    return "\n".join(_figures(rows))


def _against_reforks_off(by_app: ByApp) -> str:
    """A row for each set-up that also ran with reforks off."""
    everything = {
        f"{app} {name}": runs for app, each in by_app.items() for name, runs in each.items()
    }
    headings = (
        "Peak PSS, MiB",
        "With reforks off",
        "Ratio",
        "Beside one heir",
        "In the second half",
    )
    counts = ("in_use", "generation", "failed")
    lines = [
        f"{_extent(everything)}:",
        "",
        _row("", "", *headings, *map(HEADINGS.__getitem__, counts)),
    ]
    lines.append("|---|---" + "|--:" * (len(headings) + len(counts)) + "|")
    for app, servers in by_app.items():
        for server, runs in servers.items():
            if off := servers.get(f"{server}, {REFORKS_OFF}"):
                peaks = (_cell(runs, "pss_peak"), _cell(off, "pss_peak"))
                ratios = (_ratio(runs, off, each) for each in _AGAINST_OFF)
                others = (
                    _cell(runs, "in_use"),
                    _cell(runs, "generation"),
                    _cell(runs + off, "failed"),
                )
                lines.append(_row(app, server.removeprefix("refork, "), *peaks, *ratios, *others))
    return "\n".join(lines)


def _with_what_jobs_add(by_app: ByApp) -> str:
    parts = []
    for app, servers in by_app.items():
        parts.append(_titled(app, servers, _figures(servers)))
        setups = [f"refork, {setup}" for setup in jobs.SETUPS]
        if all(setup in servers for setup in setups):
            forked, booted, none = (typical(servers[setup], "pss_late") for setup in setups)
            ratio = (forked - none) / (booted - none)
            parts.append(f"The forks add *{ratio:.2f}* of what the others add.")
    return "\n\n".join(parts)


_LAYOUTS = {
    "tables": _table_for_each_app,
    "rows": _row_for_each_app,
    "pairs": _against_reforks_off,
    "jobs": _with_what_jobs_add,
}


def joined(machine: str, by_title: dict[str, str]) -> str:
    titles = (each.title for each in SCENARIOS.values() if each.title in by_title)
    parts = (f"### {title}\n\n{by_title[title]}" for title in titles)
    return "\n\n".join([f"Measured on {machine}.", *parts]) + "\n"


def _extent(servers: dict[str, list[Result]]) -> str:
    def span(values: set[float]) -> str:
        return " to ".join(dict.fromkeys(map(number, (min(values), max(values)))))

    rounds = span({len(runs) for runs in servers.values()})
    seconds = span({run.seconds for runs in servers.values() for run in runs})
    return f"{rounds} round{'s' * (rounds != '1')} of {seconds} s"


def _table(servers: dict[str, list[Result]]) -> Iterator[str]:
    heading, *rows = _figures(servers)
    yield from (heading, *rows)
    figures = list(next(iter(servers.values()))[0].figures)
    others = heading.count("|") - 2 - len(figures)
    for above, below in _pairs(servers):
        ratios = [_ratio(servers[above], servers[below], figure) for figure in figures]
        if any(ratios):
            yield _row(f"*{above} ÷ {below}*", *ratios, *[""] * others)


def _figures(rows: dict[str, list[Result]]) -> Iterator[str]:
    figures = list(next(iter(rows.values()))[0].figures)
    tails = [figure for figure in figures if pooled(next(iter(rows.values())), figure)]
    extra = ["Ratio"] * (len(tails) == 2) + ["Requests in each p99"] * bool(tails)
    yield _row("", *(HEADINGS[figure] for figure in figures), *extra)
    yield "|---" + "|--:" * (len(figures) + len(extra)) + "|"
    for name, runs in rows.items():
        yield _row(name, *(_cell(runs, figure) for figure in figures), *_of_tails(runs, tails))


def _of_tails(runs: list[Result], tails: list[str]) -> Iterator[str]:
    if len(tails) == 2:
        yield f"*{typical(runs, tails[1]) / typical(runs, tails[0]):.2f}*"
    if tails:
        yield number(len(pooled(runs, tails[0])))


def _pairs(servers: dict[str, list[Result]]) -> list[tuple[str, str]]:
    """refork against each peer, and its variants and other set-ups against the first."""
    ours = [server for server, runs in servers.items() if runs[0].is_refork]
    peers = [server for server in servers if server not in ours]
    plain = [server for server in ours if server.partition(",")[0] == "refork"] or ours
    return [(one, peer) for one in plain for peer in peers] + [(one, ours[0]) for one in ours[1:]]


def _cell(runs: list[Result], figure: str) -> str:
    values = [run.value(figure) for run in runs]
    if figure == "failed":
        return number(sum(values))
    spread = f" ({number(min(values))} to {number(max(values))})" if len(set(values)) > 1 else ""
    return number(typical(runs, figure)) + spread


def _ratio(above: list[Result], below: list[Result], figure: str) -> str:
    if figure not in COMPARED or not typical(below, figure):
        return ""
    return f"*{typical(above, figure) / typical(below, figure):.2f}*"


def _row(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"
