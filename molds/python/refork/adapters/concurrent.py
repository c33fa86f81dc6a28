"""concurrent.futures: a ThreadPoolExecutor starts new threads in a fork."""

from queue import SimpleQueue
from threading import Semaphore
from typing import Any

from refork.adapters import Adapter

_EXECUTOR = "concurrent.futures.thread.ThreadPoolExecutor"


class ThreadPools(Adapter):
    classes = (_EXECUTOR,)

    def in_child(self) -> None:
        self.each(_EXECUTOR, _forget_threads)


def _forget_threads(executor: Any) -> None:
    # It would wait for ever on threads that it takes to be idle. Its queue is the parent's job.
    executor._threads = set()
    executor._idle_semaphore = Semaphore(0)
    executor._work_queue = SimpleQueue()
