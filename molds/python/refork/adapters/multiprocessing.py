"""multiprocessing: a fork forgets its parent's children, fork server and resource tracker, and
starts its own when it needs them."""

import os
import sys
from collections import deque
from collections.abc import Iterator
from typing import Any

from refork.adapters import Adapter, Holding, LiveThread

_QUEUE = "multiprocessing.queues.Queue"
_FEEDER = "multiprocessing.queues._feed"


class Children(Adapter):
    def before_fork(self) -> None:
        """Reaps those that have ended, as the next `start` would."""
        sys.modules["multiprocessing.process"].active_children()

    def in_child(self) -> None:
        process: Any = sys.modules["multiprocessing.process"]
        # The exit function would end the daemons among them, and wait for all.
        process._children.clear()
        # Its maker removes it.
        process.current_process()._config.pop("tempdir", None)


class ForkServer(Adapter):
    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        if (server := _helper("forkserver")) and server._forkserver_pid:
            yield Holding("child", server._forkserver_pid, "safe")
            yield Holding("descriptor", server._forkserver_alive_fd, "safe")

    def in_child(self) -> None:
        # Only its parent can ask whether it still runs.
        if (server := _helper("forkserver")) and server._forkserver_pid:
            os.close(server._forkserver_alive_fd)
            server._forkserver_pid = server._forkserver_alive_fd = None
            server._forkserver_address = None


class ResourceTracker(Adapter):
    """The root's tracker looks after what the boot made, so the root stays and forks share it."""

    _root: int | None = None
    _roots_tracker: int | None = None

    def after_load(self) -> None:
        self._root = os.getpid()

    def at_each_fork(self) -> None:
        if os.getpid() == self._root and (tracker := _helper("resource_tracker")):
            self._roots_tracker = tracker._pid

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        if os.getpid() != self._root and (tracker := self._later_tracker()):
            yield Holding("child", tracker._pid, "safe")
            yield Holding("descriptor", tracker._fd, "safe")

    def in_child(self) -> None:
        if tracker := self._later_tracker():
            os.close(tracker._fd)
            tracker._fd = tracker._pid = None

    def _later_tracker(self) -> Any:
        tracker = _helper("resource_tracker")
        return tracker if tracker and tracker._pid not in (None, self._roots_tracker) else None


class Queues(Adapter):
    """A queue that the boot made is shared. Each process feeds it from a thread of its own."""

    classes = (_QUEUE,)

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        for thread in threads:
            if _FEEDER in thread.calls:
                yield thread.holding("safe" if _is_idle(thread) else "passing")

    def in_child(self) -> None:
        self.each(_QUEUE, lambda queue: queue._closed or queue._after_fork())


def _helper(name: str) -> Any:
    return getattr(sys.modules.get(f"multiprocessing.{name}"), f"_{name}", None)


def _is_idle(feeder: LiveThread) -> bool:
    buffers = [each for each in getattr(feeder.python, "_args", ()) if isinstance(each, deque)]
    return feeder.calls[-2:] == (_FEEDER, "threading.wait") and not any(buffers)
