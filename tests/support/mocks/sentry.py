"""Sentry's envelope endpoint, which keeps what the Ruby and Python SDKs send."""

import gzip
import io
import json
import threading
from collections.abc import Iterator
from typing import Any

from ..waiting import PATIENCE
from .base import Mock, Reply, Request

Json = dict[str, Any]

_SESSION_ENDS = ("exited", "errored", "unhandled", "crashed", "abnormal")


class Sentry(Mock):
    """Give `dsn` to the SDK."""

    def __init__(self) -> None:
        self._items: list[tuple[str, bytes]] = []
        super().__init__()
        self.dsn = f"http://key@{self.host}:{self.port}/1"

    def answer(self, request: Request) -> Reply:
        if request.path != "/api/1/envelope/":
            return Reply(404)
        zipped = request.headers["Content-Encoding"] == "gzip"
        self._items.extend(list(_items(gzip.decompress(request.body) if zipped else request.body)))
        return Reply(200, b"{}", {"Content-Type": "application/json"})

    def items(self, kind: str) -> list[Json]:
        """The payloads of one type, such as `event`, `transaction` or `log`, oldest first."""
        return [json.loads(payload) for each, payload in self._items.copy() if each == kind]

    def counts(self) -> dict[str, int]:
        """`events`, `transactions`, and the `sessions` in all aggregates, however they ended."""
        aggregates = [each for item in self.items("sessions") for each in item["aggregates"]]
        # From version 3, Python's SDK sends a transaction as a span that starts a segment.
        spans = [each for item in self.items("span") for each in item["items"]]
        segments = [each for each in spans if each.get("is_segment")]
        return {
            "events": len(self.items("event")),
            "transactions": len(self.items("transaction")) + len(segments),
            "sessions": sum(each.get(end, 0) for each in aggregates for end in _SESSION_ENDS),
        }

    def dropped(self) -> list[Json]:
        """What the SDK says that it gave up on, and why."""
        reports = self.items("client_report")
        entries = (each for report in reports for each in report["discarded_events"])
        return [each for each in entries if each["reason"] != "sample_rate"]


class SlowSentry(Sentry):
    """Answers nothing until `released` is set."""

    def __init__(self) -> None:
        self.reached, self.released = threading.Event(), threading.Event()
        super().__init__()

    def answer(self, request: Request) -> Reply:
        self.reached.set()
        self.released.wait(PATIENCE)
        return super().answer(request)


def _items(envelope: bytes) -> Iterator[tuple[str, bytes]]:
    stream = io.BytesIO(envelope)
    stream.readline()
    for line in stream:
        if line.strip():
            header = json.loads(line)
            payload = stream.read(header["length"]) if "length" in header else stream.readline()
            yield header["type"], payload
