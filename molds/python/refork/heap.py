"""Care of the heap, so that workers keep sharing the mold's pages."""

import gc
from collections.abc import Callable
from functools import cache
from time import thread_time_ns
from types import ModuleType

from refork import live_memory
from refork.sharing import freezer, huge_pages, immortals, malloc_holes, pool_holes, refcounts

# Whether `collect` between requests is worth an order from the monitor.
COLLECTS = True


class GcClock:
    """The CPU time of all collections so far."""

    __slots__ = ("_began", "nanoseconds")

    def __init__(self) -> None:
        self.nanoseconds = self._began = 0

    def start(self) -> None:
        if self._on_collection not in gc.callbacks:
            gc.callbacks.append(self._on_collection)

    def _on_collection(self, phase: str, _info: dict[str, int]) -> None:
        if phase == "start":
            self._began = thread_time_ns()
        else:
            self.nanoseconds += thread_time_ns() - self._began


GC_CLOCK = GcClock()
_FREEZER = freezer.Freezer()
_IMMORTALS = immortals.Immortals()
_in_use: set[str] = set()


def use_levers(wanted: list[str]) -> list[str]:
    """Before the app loads. Returns those of the `sharing` settings that work in this Python."""
    tests = {
        "small_pages": huge_pages.turn_off,
        "immortal_objects": refcounts.can_immortalize,
        "fill_holes": lambda: bool(_fillable()),
        "trim": malloc_holes.is_possible,
    }
    _FREEZER.watch()
    _in_use.update(name for name, works in tests.items() if name in wanted and works())
    return sorted(_in_use)


def tidy(*, full: bool, is_boot: bool = False, log: Callable[[Exception, str], None]) -> None:
    """In a mold: freeze what is alive. Unless it is `full`, this touches only what is young, and
    counts on the worker to have collected that."""
    live_memory.size()  # So that workers share what this loads.
    allocators = _fillable() if "fill_holes" in _in_use else []
    if full:
        for holes in allocators:
            holes.reopen()
        _FREEZER.thaw()
        freezer.collect()
    # After a thaw, all of the heap would pass for young.
    if "immortal_objects" in _in_use and (full or _FREEZER.is_frozen):
        try:
            _IMMORTALS.extend()
        except Exception as error:  # It meets all kinds of objects, and no app depends on it.
            log(error, "making objects immortal")
    _FREEZER.freeze(is_boot=is_boot)
    # With nothing to visit, this only empties Python's free lists, whose blocks are holes too.
    freezer.collect()
    for holes in allocators:
        holes.fill()
    _FREEZER.freeze(is_boot=is_boot)


def collect() -> None:
    """In a worker: free the garbage made since the fork."""
    freezer.collect()


def collect_between_requests(*, trim: bool, only_youngest: bool) -> None:
    # Once the app has thawed the heap, the oldest generation is all of it.
    freezer.collect(1 if only_youngest or not _FREEZER.is_frozen else freezer.OLDEST)
    if trim and "trim" in _in_use:
        malloc_holes.trim()


@cache
def _fillable() -> list[ModuleType]:
    return [holes for holes in (pool_holes, malloc_holes) if holes.is_possible()]


def recent_objects() -> list[object]:
    """The containers and instances made since the last `tidy`."""
    return freezer.get_objects()


def all_objects() -> list[object]:
    """Every container and instance. This unshares the heap, and thaws it until `tidy`."""
    _FREEZER.thaw()
    return freezer.get_objects()
