"""Puts results into the manual's page. Scenarios that were not run keep their tables."""

import re

from . import tables
from .results import Results
from .scenarios import SCENARIOS

_START, _END = "<!-- results -->\n", "<!-- end of results -->\n"
_PICTURE = "![Bar charts of memory, throughput and p99](benchmarks.svg)"


def updated(page: str, results: Results) -> str:
    start, end = page.index(_START) + len(_START), page.index(_END)
    old, new = _sections(page[start:end]), _sections(tables.markdown(results))
    titles = [each.title for each in SCENARIOS.values() if each.title in old | new]
    is_partial = any(title not in new for title in titles)
    earlier = re.findall(r"^Measured on (.*)\.$", page[start:end], re.MULTILINE) * is_partial
    machines = dict.fromkeys("; ".join([*earlier, results.machine]).split("; "))
    parts = [_PICTURE, f"Measured on {'; '.join(machines)}."]
    parts += [f"### {title}\n\n{(old | new)[title]}" for title in titles]
    return page[:start] + "\n" + "\n\n".join(parts) + "\n\n" + page[end:]


def _sections(text: str) -> dict[str, str]:
    _, *parts = re.split(r"^### (.*)$", text, flags=re.MULTILINE)
    return {title: body.strip() for title, body in zip(parts[::2], parts[1::2], strict=True)}
