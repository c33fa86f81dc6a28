"""Background traffic, bounded in count and time, that records every failure."""

import itertools
import threading
import time
from collections.abc import Callable
from typing import Any, NamedTuple

from .client import Client, Response
from .waiting import PATIENCE, wait_until


class Failure(NamedTuple):
    number: int
    # The exception, or the response if its status was 400 or more.
    cause: Exception | Response


class Load:
    """Keep-alive clients that call `action(client, number)` until the `with` block ends.

    Each call has a number of its own and is never repeated. `action` may be a path to GET.
    It fails by raising, or by returning a response of 400 or more; whatever else it returns is
    kept in `results` under its number. Unless `check` is false, leaving the block raises if any
    call failed.
    """

    def __init__(
        self,
        address: str,
        action: str | Callable[[Client, int], Any] = "/",
        *,
        clients: int = 4,
        requests: int = 200_000,
        seconds: float = 300,
        pause: float = 0.002,
        check: bool = True,
    ) -> None:
        self.results: dict[int, Any] = {}
        self.failures: list[Failure] = []
        self._address, self._action, self._pause, self._check = address, action, pause, check
        self._requests, self._deadline = requests, time.monotonic() + seconds
        self._numbers = itertools.count()
        self._stopping = threading.Event()
        self._threads = [threading.Thread(target=self._run, daemon=True) for _ in range(clients)]
        for thread in self._threads:
            thread.start()

    @property
    def completed(self) -> int:
        return len(self.results) + len(self.failures)

    def wait_for(self, more: int, timeout: float = PATIENCE) -> None:
        """Waits until `more` further calls have ended."""
        goal = self.completed + more
        wait_until(lambda: self.completed >= goal, f"{more} more requests", timeout)

    def join(self) -> None:
        """Waits until `requests` or `seconds` have run out."""
        for thread in self._threads:
            thread.join()

    def stop(self) -> None:
        self._stopping.set()
        self.join()

    def _run(self) -> None:
        client = None
        while not self._stopping.wait(self._pause) and time.monotonic() < self._deadline:
            if (number := next(self._numbers)) >= self._requests:
                break
            try:
                client = client if client and client.is_open else Client(self._address)
                self._call(client, number)
            except Exception as error:
                self.failures.append(Failure(number, error))
                if client:
                    client.close()
        if client:
            client.close()

    def _call(self, client: Client, number: int) -> None:
        action = self._action
        result = client.get(action) if isinstance(action, str) else action(client, number)
        if isinstance(result, Response) and result.status >= 400:
            self.failures.append(Failure(number, result))
        else:
            self.results[number] = result

    def __enter__(self) -> "Load":
        return self

    def __exit__(self, *error: object) -> None:
        self.stop()
        if self._check and self.failures and not error[0]:
            count = f"{len(self.failures)} of {self.completed}"
            raise AssertionError(f"{count} requests failed, first {self.failures[:5]}")
