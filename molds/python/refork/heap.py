"""Care of the heap, so that workers keep sharing the mold's pages."""

import gc
from functools import cache
from time import thread_time_ns
from types import ModuleType

from refork import live_memory
from refork.sharing import huge_pages, immortals, malloc_holes, pool_holes, refcounts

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
    _in_use.update(name for name, works in tests.items() if name in wanted and works())
    return sorted(_in_use)


def tidy() -> None:
    """In a mold: free the garbage, then hide the survivors from the collector, which writes to
    every object that it visits."""
    live_memory.size()  # So that workers share what this loads.
    allocators = _fillable() if "fill_holes" in _in_use else []
    for holes in allocators:
        holes.reopen()
    # What an earlier generation froze may be garbage by now.
    gc.unfreeze()
    gc.collect()
    if "immortal_objects" in _in_use:
        _IMMORTALS.extend()
    gc.freeze()
    # With nothing to visit, this only empties Python's free lists, whose blocks are holes too.
    gc.collect()
    for holes in allocators:
        holes.fill()
    gc.freeze()


def collect(*, trim: bool = False, generation: int = 2) -> None:
    """In a worker: free the garbage made since the fork. Frozen objects are not visited."""
    gc.collect(generation)
    if trim and "trim" in _in_use:
        malloc_holes.trim()


@cache
def _fillable() -> list[ModuleType]:
    return [holes for holes in (pool_holes, malloc_holes) if holes.is_possible()]


def recent_objects() -> list[object]:
    """The containers and instances made since the last `tidy`."""
    return gc.get_objects()


def all_objects() -> list[object]:
    """Every container and instance. This unshares the heap, and thaws it until `tidy`."""
    gc.unfreeze()
    return gc.get_objects()
