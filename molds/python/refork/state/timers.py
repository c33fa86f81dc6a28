"""The kernel's timers, which no fork inherits."""

import signal
from collections.abc import Iterator
from contextlib import suppress

from refork.state.variables import Fact

_INTERVAL_TIMERS = ("ITIMER_REAL", "ITIMER_VIRTUAL", "ITIMER_PROF")
_at_start: list[str] = []


def note_start() -> None:
    _at_start[:] = _armed()


def facts() -> Iterator[Fact]:
    for name in _armed():
        if name not in _at_start:
            yield {"kind": "timer", "id": name}


def _armed() -> list[str]:
    names = [name for name in _INTERVAL_TIMERS if any(signal.getitimer(getattr(signal, name)))]
    with suppress(OSError), open("/proc/self/timers") as listing:
        names += [f"POSIX {line.split()[1]}" for line in listing if line.startswith("ID:")]
    return names
