"""The headline results as one SVG of bar charts."""

from collections.abc import Iterator
from html import escape

from .results import Result, Results, number, typical
from .workloads import APPS

_SECTIONS = (
    ("workers", "pss_peak", "Peak memory with all 8 workers in use: PSS in MiB, lower is better"),
    (
        "workers",
        "throughput_late",
        "Warm throughput in those runs: requests a second, higher is better",
    ),
    ("warm", "p99", "Warm p99 latency at 70% load: milliseconds, lower is better"),
    ("hello", "throughput", "Hello world: requests a second, higher is better"),
)
SCENARIOS = frozenset(scenario for scenario, _, _ in _SECTIONS)
_MARGIN, _PANEL, _LABEL, _BAR, _ROW = 20, 310, 135, 120, 22
_OURS, _PEER = "#c2410c", "#94a3b8"


def svg(results: Results) -> str:
    shapes: list[str] = []
    top = _MARGIN
    for scenario, figure, title in _SECTIONS:
        panels = {app: servers for app in APPS if (servers := results.by_server(scenario, app))}
        if not panels:
            continue
        shapes.append(_text(_MARGIN, top + 14, title, 'font-size="15" font-weight="bold"'))
        for column, (app, servers) in enumerate(panels.items()):
            shapes += _panel(_MARGIN + column * _PANEL, top + 38, APPS[app][0], servers, figure)
        top += 70 + _ROW * max(map(len, panels.values()))
    size = f'viewBox="0 0 {2 * _MARGIN + 3 * _PANEL} {top}"'
    style = 'font-family="sans-serif" font-size="12" fill="#1e293b"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" role="img" {size} {style}>'
    background = '<rect width="100%" height="100%" fill="white"/>'
    title = "<title>refork and its peers</title>"
    return "\n".join([head, title, background, *shapes, "</svg>\n"])


def _panel(
    left: int, top: int, title: str, servers: dict[str, list[Result]], figure: str
) -> Iterator[str]:
    yield _text(left, top, title, 'fill="#64748b"')
    longest = max(run.value(figure) for runs in servers.values() for run in runs) or 1
    start = left + _LABEL
    for row, (server, runs) in enumerate(servers.items()):
        y, value = top + 8 + row * _ROW, typical(runs, figure)
        ends = [start + _BAR * run.value(figure) / longest for run in runs]
        colour, width = _OURS if runs[0].is_refork else _PEER, _BAR * value / longest
        yield _text(start - 6, y + 12, server, 'text-anchor="end"')
        yield f'<rect x="{start}" y="{y}" width="{width:.1f}" height="16" fill="{colour}"/>'
        yield f'<path d="M{min(ends):.1f} {y + 8}H{max(ends):.1f}" stroke="#1e293b"/>'
        yield _text(max(ends) + 5, y + 12, number(value))


def _text(x: float, y: float, text: str, attributes: str = "") -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" {attributes}>{escape(text)}</text>'
