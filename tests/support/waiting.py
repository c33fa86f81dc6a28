"""Bounded waits on conditions."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

# Seconds. Only a failure waits this long, so it can be generous enough for a crowded machine.
PATIENCE = 60.0


def wait_until(condition: Callable[[], T | None], what: str = "", timeout: float = PATIENCE) -> T:
    """Returns the condition's first true result, or raises TimeoutError."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while True:
        expired = time.monotonic() > deadline
        if result := condition():
            return result
        if expired:
            raise TimeoutError(f"waited {timeout:g}s for {what or condition}")
        time.sleep(pause)
        pause = min(pause * 1.5, 0.25)
