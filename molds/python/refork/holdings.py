"""What only the runtime knows of the threads, children and descriptors that the monitor sees."""

import os
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Literal

from refork import callers, origins
from refork.adapters import Holding, LiveThread
from refork.libraries import Libraries
from refork.origins import Origin

# The flags of a thread that the kernel runs for io_uring or vhost.
_KERNEL_THREAD = 0x10 | 0x4000
ThreadIds = set[int | None]


def python_thread_ids() -> ThreadIds:
    # A native thread gets a dummy when it calls Python, and keeps it.
    started = [each for each in threading.enumerate() if type(each) is not threading._DummyThread]
    return {thread.native_id for thread in started}


def other_threads() -> list[LiveThread]:
    frames = sys._current_frames()
    known = {each.native_id: each for each in threading.enumerate() if each.ident in frames}
    threads = []
    for number in sorted(map(int, os.listdir("/proc/self/task"))):
        if number == threading.get_native_id():
            continue
        # Older Pythons leave the main thread's `native_id` as it was before a fork.
        if (thread := known.get(number)) and thread is not threading.current_thread():
            frame = frames[thread.ident or 0]
            stack = callers.outwards(frame)
            calls = [f"{callers.module_of(each)}.{each.f_code.co_name}" for each in stack]
            threads.append(LiveThread(number, thread.name, thread, tuple(calls[::-1]), frame))
            continue
        with suppress(OSError):
            stat = Path(f"/proc/self/task/{number}/stat").read_text(errors="replace")
            name, _, fields = stat.partition("(")[2].rpartition(")")
            if not int(fields.split()[6]) & _KERNEL_THREAD:
                threads.append(LiveThread(number, name))
    return threads


def of_root(libraries: Libraries, earlier_ids: ThreadIds) -> Iterable[Holding]:
    threads = other_threads()
    ended = _ended(threads, earlier_ids, "safe")
    return _merge([*_facts(threads), *libraries.holdings(threads), *ended])


def of_starting_worker() -> Iterable[Holding]:
    """Where the threads come from that its hooks and fork callbacks have started."""
    for thread in threading.enumerate():
        if place := origins.of_thread(thread).place:
            yield Holding("thread", thread.native_id, place=place)


def of_worker(
    libraries: Libraries, earlier_ids: ThreadIds, own: Iterable[Holding]
) -> Iterable[Holding]:
    """`earlier_ids` are those of the Python threads from before the worker stopped its own."""
    threads = other_threads()
    # The id of one that ended longer ago may have been given to a native thread since.
    ended = _ended(threads, set(origins.recent_thread_ids), "passing")
    ended += _ended(threads, earlier_ids, "safe")
    return _merge([*_facts(threads), *libraries.holdings(threads), *ended, *own])


def of_serving_worker(libraries: Libraries) -> Iterable[Holding]:
    """For `describe`: which of its threads and children an exit would cut short."""
    libraries.look_around()
    threads = other_threads()
    ours = [handler.thread for handler in origins.handlers]
    excused = [
        each.holding("safe")
        for each in threads
        if (each.python and each.python in ours) or libraries.ends_at_exit(each)
    ]
    return _merge([*_facts(threads), *libraries.holdings(threads), *excused])


def _ended(
    threads: list[LiveThread], python_ids: ThreadIds, verdict: Literal["safe", "passing"]
) -> list[Holding]:
    """The kernel lists a thread for a moment after its `join`."""
    return [each.holding(verdict) for each in threads if not each.python and each.id in python_ids]


def _facts(threads: list[LiveThread]) -> Iterable[Holding]:
    for thread in threads:
        origin = origins.of_thread(thread.python) if thread.python else Origin()
        yield Holding("thread", thread.id, name=thread.name, **origin._asdict())
    for pid, origin in origins.of_children().items():
        yield Holding("child", pid, **origin._asdict())
    for descriptor, origin in origins.of_descriptors().items():
        yield Holding("descriptor", descriptor, **origin._asdict())


def _merge(holdings: list[Holding]) -> Iterable[Holding]:
    """One for each thing. What is said later wins, except over `unsafe`."""
    merged: dict[object, Holding] = {}
    for holding in holdings:
        key = holding.kind, holding.id or (holding.library, holding.name, holding.path)
        known = merged.get(key, holding)
        news = {name: value for name, value in holding._asdict().items() if value is not None}
        merged[key] = known if known.verdict == "unsafe" else known._replace(**news)
    return merged.values()
