"""AnyIO, and so the synchronous endpoints of Starlette and FastAPI: idle threads end, and new
ones start on demand."""

from collections.abc import Iterator
from threading import enumerate as all_threads
from typing import Any

from refork.adapters import Adapter, Holding, LiveThread

_BACKEND = "anyio._backends._asyncio"
_JOIN_SECONDS = 1.0


class Anyio(Adapter):
    versions = ("3.2", "5")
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
        return _is_of_pool(thread.python) and thread.calls[-2:] == ("queue.get", "threading.wait")


def _is_of_pool(thread: object) -> bool:
    return type(thread).__module__ == _BACKEND


def _end_if_idle(thread: Any) -> None:
    # The loop of another thread may be about to give it a job.
    if thread in thread.idle_workers and not thread.loop.is_running():
        thread.root_task.remove_done_callback(thread.stop)
        thread.stop()
    if thread.stopping:
        thread.join(_JOIN_SECONDS)
