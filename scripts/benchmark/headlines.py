"""The README's figures: ratios against a peer, with those that refork loses set apart."""

from dataclasses import dataclass

from .results import Results, typical
from .scenarios import REFORKS_OFF
from .workloads import APPS

_START, _END = "<!-- figures -->\n", "<!-- end of figures -->\n"
_LEAST_ROUNDS = 3


@dataclass(frozen=True)
class Headline:
    what: str
    against: str
    scenario: str
    app: str
    peer: str
    figure: str
    ours: str = "refork"

    def rounds(self, results: Results) -> int:
        servers = results.by_server(self.scenario, self.app)
        return min(len(servers.get(name, [])) for name in (self.ours, self.peer))

    def ratio(self, results: Results) -> float:
        servers = results.by_server(self.scenario, self.app)
        return typical(servers[self.ours], self.figure) / typical(servers[self.peer], self.figure)

    def is_lost(self, results: Results) -> bool:
        ratio = round(self.ratio(results), 2)
        return ratio < 1 if self.figure.startswith("throughput") else ratio > 1


_REDMINE, _WAGTAIL = "Redmine 6's peak memory", "Wagtail's peak memory"
_TAIL, _HELLO = "Redmine 6's warm p99", "Hello world's requests a second"
_PUMA, _THREADED = (f"{name}, 2 workers of 4 threads" for name in ("puma-threads", "refork"))
HEADLINES = (
    Headline(_REDMINE, "Unicorn", "workers", "redmine6", "unicorn", "pss_peak"),
    Headline(_REDMINE, "Pitchfork", "workers", "redmine6", "pitchfork", "pss_peak"),
    Headline(_WAGTAIL, "a tuned gunicorn", "workers", "wagtail-3.13", "gunicorn-tuned", "pss_peak"),
    Headline(_TAIL, "Unicorn with 2 workers", "warm", "redmine6", "unicorn, 2 workers", "p99"),
    Headline(_TAIL, "Puma with 2 workers", "warm", "redmine6", "puma, 2 workers", "p99"),
    Headline(_TAIL, "Pitchfork with 2 workers", "warm", "redmine6", "pitchfork, 2 workers", "p99"),
    Headline(f"{_TAIL}, with threads", "Puma", "warm", "redmine6", _PUMA, "p99", _THREADED),
    Headline(f"{_HELLO}, Rack", "Puma", "hello", "hello-rack", "puma-threads", "throughput"),
    Headline(f"{_HELLO}, WSGI", "Granian", "hello", "hello-wsgi", "granian", "throughput"),
    Headline(
        f"{_HELLO}, ASGI", "Granian", "hello-asgi", "hello-asgi", "granian-asgi", "throughput"
    ),
)


def _against_reforks_off(results: Results) -> list[Headline]:
    """The apps that gain the most and the least."""
    ours = "refork, 8 workers"
    peaks = [
        Headline(f"{title}: peak memory", REFORKS_OFF, "peak", app, off, "pss_peak", ours)
        for app, (title, _) in APPS.items()
        if (off := f"{ours}, {REFORKS_OFF}") in results.by_server("peak", app)
    ]
    peaks.sort(key=lambda each: each.ratio(results))
    return peaks[:1] + peaks[1:][-1:]


def missing(results: Results) -> str:
    """The runs of which there are too few rounds."""
    peaks = _against_reforks_off(results)
    few = (each for each in (*HEADLINES, *peaks) if each.rounds(results) < _LEAST_ROUNDS)
    names = [f"{each.scenario} {each.app} {each.peer}" for each in few]
    return ", ".join(names if peaks else [*names, "peak"])


def updated(readme: str, results: Results) -> str:
    lines = sorted(
        [*HEADLINES, *_against_reforks_off(results)], key=lambda each: each.figure != "pss_peak"
    )
    tables = []
    for title, is_lost in (("Where refork wins", False), ("Where it loses", True)):
        rows = [
            f"| {each.what} | {each.against} | {each.ratio(results):.2f} |\n"
            for each in lines
            if each.is_lost(results) == is_lost
        ]
        if rows:
            tables.append("".join([f"| {title} | Against | Ratio |\n", "|---|---|--:|\n", *rows]))
    start, end = readme.index(_START) + len(_START), readme.index(_END)
    return "\n".join([readme[:start], *tables, readme[end:]])
