"""ddtrace: it stops its threads around each fork, and a fork drops the spans that it has queued.

Its native runtime is stopped already while the monitor looks. That alone tells its threads, and
the descriptors that they waited on, from those of another library that is written in Rust.
"""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from time import monotonic, sleep
from typing import Any

from refork.adapters import Adapter, Holding, LiveThread

# The kernel keeps this much of a thread's name.
_LONGEST_NAME = 15
_RUNTIME_THREAD = "tokio-rt-worker"
_SETTLING_SECONDS = 0.1


class Ddtrace(Adapter):
    versions = ("4.16", "5")

    _paused: Any = None
    # What the stopped runtime keeps open until its next export.
    _descriptors: frozenset[int] = frozenset()

    def before_fork(self) -> None:
        module = sys.modules.get("ddtrace.internal.native_runtime")
        if module and module.get_native_runtime.cache_info().currsize and not self._paused:
            self.at_exit()
            self._paused = module.get_native_runtime()
            before = _wait_for_epolls(bool)
            self._paused.before_fork()
            ended = before.keys() - _wait_for_epolls(lambda now: not before or now != before).keys()
            self._descriptors = frozenset().union(*(before[thread] for thread in ended))

    def at_each_fork(self) -> None:
        """Its own fork handlers expect to find it running."""
        self.after_fork_in_parent()

    def after_fork_in_parent(self) -> None:
        paused, self._paused, self._descriptors = self._paused, None, frozenset()
        if paused:
            paused.after_fork_parent()

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        yield from (thread.holding("safe") for thread in threads if _is_periodic(thread))
        yield from (Holding("descriptor", number, "safe") for number in self._descriptors)

    def at_exit(self) -> None:
        """Just after a fork its writer has no thread, and its exit handler would send nothing."""
        if tracer := getattr(sys.modules.get("ddtrace.trace"), "tracer", None):
            tracer.flush()

    def ends_at_exit(self, thread: LiveThread) -> bool:
        """Its exit handler flushes, and then stops the runtime."""
        return not thread.python and thread.name == _RUNTIME_THREAD


def _is_periodic(thread: LiveThread) -> bool:
    running = getattr(sys.modules.get("ddtrace.internal.threads"), "periodic_threads", {}).copy()
    if thread.python:
        return thread.python.ident in running
    names = (each.name.rpartition(":")[2][:_LONGEST_NAME] for each in running.values())
    return thread.name in names


def _wait_for_epolls(is_awaited: Callable[[dict[str, set[int]]], bool]) -> dict[str, set[int]]:
    deadline = monotonic() + _SETTLING_SECONDS
    while not is_awaited(found := _epolls_by_thread()) and monotonic() < deadline:
        sleep(0.001)
    return found


def _epolls_by_thread() -> dict[str, set[int]]:
    """For each thread of a Tokio runtime that waits: its epoll, the copies, and what they watch."""
    watched = {}
    for info in Path("/proc/self/fdinfo").iterdir():
        with suppress(OSError):
            if targets := set(map(int, re.findall(r"^tfd: *(\d+)", info.read_text(), re.M))):
                watched[int(info.name)] = targets
    found = {}
    for task in Path("/proc/self/task").iterdir():
        with suppress(IndexError, KeyError, OSError):
            if (task / "comm").read_text().strip() == _RUNTIME_THREAD:
                targets = watched[int((task / "syscall").read_text().split()[1], 16)]
                found[task.name] = targets | {each for each in watched if watched[each] == targets}
    return found
