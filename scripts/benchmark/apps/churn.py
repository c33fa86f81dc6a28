"""A cache whose entries last for a few generations, and so die old. Each is a cycle."""

import itertools
from collections import OrderedDict
from collections.abc import Callable
from typing import Any

CATALOG = [{"id": number, "name": f"item {number}"} for number in range(100_000)]
CACHE: OrderedDict[str, dict[str, object]] = OrderedDict()
ENTRIES = 20_000
NUMBERS = itertools.count()


def app(_environ: dict[str, Any], start_response: Callable[..., object]) -> list[bytes]:
    for made in itertools.islice(NUMBERS, 500):
        entry: dict[str, object] = {"text": f"text {made}" * (made % 40), "tags": [str(made)]}
        CACHE[f"key {made}"] = entry["itself"] = entry
        if len(CACHE) > ENTRIES:
            CACHE.popitem(last=False)
    start_response("200 OK", [("Content-Type", "text/plain"), ("Content-Length", "2")])
    return [b"ok"]
