"""concurrent.futures: a ThreadPoolExecutor starts new threads in a fork. A ProcessPoolExecutor
that has started cannot be carried over, since its processes answer to one parent."""

from collections.abc import Iterator
from queue import SimpleQueue
from threading import Semaphore
from typing import Any

from refork.adapters import Adapter, Holding, LiveThread

_EXECUTOR = "concurrent.futures.thread.ThreadPoolExecutor"
_WORKER = "concurrent.futures.thread._worker"
_MANAGER = "concurrent.futures.process.run"
_PROCESS_POOL_ADVICE = (
    "Make the ProcessPoolExecutor in a `with` block for each use, or shut it down in `before_fork` "
    "and make another on demand."
)


class ThreadPools(Adapter):
    classes = (_EXECUTOR,)

    def in_child(self) -> None:
        self.each(_EXECUTOR, _forget_threads)

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        for thread in threads:
            if _WORKER in thread.calls:
                yield thread.holding("safe" if _is_idle(thread) else "passing")


class ProcessPools(Adapter):
    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        managers = [thread for thread in threads if _MANAGER in thread.calls]
        return (thread.holding("unsafe", _PROCESS_POOL_ADVICE) for thread in managers)

    def ends_at_exit(self, thread: LiveThread) -> bool:
        return _MANAGER in thread.calls and not getattr(thread.python, "pending_work_items", None)


def _is_idle(thread: LiveThread) -> bool:
    arguments = getattr(thread.python, "_args", ())
    queues = [each for each in arguments if hasattr(each, "get_nowait")]
    return thread.calls[-1] == _WORKER and all(queue.empty() for queue in queues)


def _forget_threads(executor: Any) -> None:
    # It would wait for ever on threads that it takes to be idle. Its queue is the parent's job.
    executor._threads = set()
    executor._idle_semaphore = Semaphore(0)
    executor._work_queue = SimpleQueue()
