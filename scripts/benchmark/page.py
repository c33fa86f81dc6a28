"""Puts results into the manual's page. Scenarios that were not run keep their tables."""

import re

from . import tables
from .results import Results
from .scenarios import SCENARIOS

_START, _END = "<!-- results -->\n", "<!-- end of results -->\n"
_PICTURE = "![Bar charts of memory, throughput and p99](benchmarks.svg)"


def updated(page: str, results: Results) -> str:
    start, end = page.index(_START) + len(_START), page.index(_END)
    old, new = _sections(page[start:end]), tables.sections(results)
    keeps_tables = any(each.title in old and each.title not in new for each in SCENARIOS.values())
    earlier = re.findall(r"^Measured on (.*)\.$", page[start:end], re.MULTILINE)
    named = [*earlier, results.machine] if keeps_tables else [results.machine]
    machines = "; ".join(dict.fromkeys("; ".join(named).split("; ")))
    return f"{page[:start]}\n{_PICTURE}\n\n{tables.joined(machines, old | new)}\n{page[end:]}"


def _sections(text: str) -> dict[str, str]:
    _, *parts = re.split(r"^### (.*)$", text, flags=re.MULTILINE)
    return {title: body.strip() for title, body in zip(parts[::2], parts[1::2], strict=True)}
