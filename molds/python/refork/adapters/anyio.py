"""AnyIO, and so the synchronous endpoints of Starlette and FastAPI: a fork has none of the idle
threads, and starts new ones on demand."""

from collections.abc import Iterator
from threading import enumerate as all_threads
from typing import Any

from refork.adapters import Adapter, Holding, LiveThread

_BACKEND = "anyio._backends._asyncio"
_JOIN_SECONDS = 1.0


class SharedPool(Adapter):
    """The process has one pool, which AnyIO itself makes anew in a fork."""

    versions = ("4.17", "5")
    distribution = "anyio"

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        for thread in threads:
            if _is_of_pool(thread.python):
                yield thread.holding("safe" if _is_idle(thread) else "passing")


class PoolOfEachLoop(Adapter):
    """A fork would wait for ever on threads that it takes to be idle, so those end first."""

    versions = ("3.2", "4.17")
    distribution = "anyio"

    def before_fork(self) -> None:
        if not self.promoting:
            return
        for thread in filter(_is_of_pool, all_threads()):
            _end_if_idle(thread)

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        for thread in threads:
            if _is_of_pool(thread.python) and self.promoting:
                yield thread.holding("passing")

    def ends_at_exit(self, thread: LiveThread) -> bool:
        return _is_of_pool(thread.python) and _is_idle(thread)


def _is_of_pool(thread: object) -> bool:
    return type(thread).__module__ == _BACKEND


def _is_idle(thread: LiveThread) -> bool:
    """A job that itself waits on a queue has frames of its own in between."""
    return thread.calls[-3:] == (f"{_BACKEND}.run", "queue.get", "threading.wait")


def _end_if_idle(thread: Any) -> None:
    # The loop of another thread may be about to give it a job.
    if thread in thread.idle_workers and not thread.loop.is_running():
        thread.root_task.remove_done_callback(thread.stop)
        thread.stop()
    if thread.stopping:
        thread.join(_JOIN_SECONDS)
