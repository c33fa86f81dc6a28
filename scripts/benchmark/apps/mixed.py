"""Requests with known amounts of computing and waiting."""

import time
from collections.abc import Callable
from typing import Any

COMPUTING = {"/quick": 0.005, "/page": 0.02}


def app(environ: dict[str, Any], start_response: Callable[..., object]) -> list[bytes]:
    path = environ["PATH_INFO"]
    finish = time.thread_time() + COMPUTING.get(path, 0)
    while time.thread_time() < finish:
        sum(range(1000))
    if path in ("/report", "/query"):
        time.sleep(2 if path == "/report" else float(environ["QUERY_STRING"]) / 1000)
    start_response("200 OK", [("Content-Type", "text/plain"), ("Content-Length", "2")])
    return [b"ok"]
