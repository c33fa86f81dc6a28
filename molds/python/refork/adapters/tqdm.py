"""tqdm: its lock and its watcher are made again when the next bar needs them."""

import sys
from collections.abc import Iterator
from typing import Any

from refork.adapters import Adapter, Holding, LiveThread


class Tqdm(Adapter):
    versions = ("4.60", "5")

    def before_fork(self) -> None:
        """The lock is in shared memory, where every later worker would wait for it."""
        std = sys.modules["tqdm.std"]
        if self.promoting and not std.tqdm._instances:
            for bar in _with_subclasses(std.tqdm):
                if isinstance(vars(bar).get("_lock"), std.TqdmDefaultWriteLock):
                    del bar._lock
            if "mp_lock" in vars(std.TqdmDefaultWriteLock):
                del std.TqdmDefaultWriteLock.mp_lock

    def in_child(self) -> None:
        for bar in _with_subclasses(sys.modules["tqdm.std"].tqdm):
            if vars(bar).get("monitor"):
                bar.monitor = None

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        return (each.holding("safe") for each in threads if "tqdm._monitor.run" in each.calls)


def _with_subclasses(cls: Any) -> Iterator[Any]:
    yield cls
    for subclass in cls.__subclasses__():
        yield from _with_subclasses(subclass)
