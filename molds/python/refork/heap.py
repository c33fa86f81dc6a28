"""Care of the heap, so that workers keep sharing the mold's pages."""

import gc
from time import thread_time_ns

from refork import live_memory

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


def tidy() -> None:
    """In a mold: free the garbage, then hide the survivors from the collector, which writes to
    every object that it visits."""
    live_memory.size()  # So that workers share what this loads.
    # What an earlier generation froze may be garbage by now.
    gc.unfreeze()
    gc.collect()
    gc.freeze()


def collect() -> None:
    """In a worker: free the garbage made since the fork. Frozen objects are not visited."""
    gc.collect()


def recent_objects() -> list[object]:
    """The containers and instances made since the last `tidy`."""
    return gc.get_objects()


def all_objects() -> list[object]:
    """Every container and instance. This unshares the heap, and thaws it until `tidy`."""
    gc.unfreeze()
    return gc.get_objects()
