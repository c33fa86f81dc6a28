"""Care of the heap, so that workers keep sharing the mold's pages."""

import gc

# Whether `collect` between requests is worth an order from the monitor.
COLLECTS = True


def tidy() -> None:
    """In a mold: free the garbage, then hide the survivors from the collector, which writes to
    every object that it visits."""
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
