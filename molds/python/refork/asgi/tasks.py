"""Which of the event loop's tasks and timers a fork may carry, and which an exit must wait for.

Under plain preforking every worker runs the tasks that the lifespan starts, so a fork carries
those. What a request has started would run once more in every fork.
"""

import asyncio
from collections.abc import Iterator
from typing import Any, NamedTuple

from refork import callers
from refork.asgi import chains, loops

Task = asyncio.Task[Any]

_TAKING_A_JOB = {"asyncio.queues.get", "anyio.streams.memory.receive"}
_AWAITING_A_SIGN = "asyncio.locks.wait"
# Their timers wake a task, which is judged by itself, or only expire what is in memory.
_HARMLESS_TIMERS = ("asyncio", "anyio", "aiohttp", "asyncpg", "aiocache", "async_lru", "refork")


class Work(NamedTuple):
    name: str
    request: tuple[int, str, bytes] | None
    library: str | None = None
    line: str | None = None
    # When it can be expected to end, on the loop's clock. Infinite if there is no point in waiting.
    due: float = 0.0

    def origin(self) -> dict[str, Any]:
        """Its request, as the fields of a holding."""
        if not self.request:
            return {}
        return {"method": self.request[1], "path": self.request[2].decode("latin-1")}


class Tasks:
    """Made once, and inherited."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop = loop
        # Those of the start-up, each with whether it works off a queue.
        self._standing: dict[Task, bool] = {}
        self._unlisted: set[Task] = set()

    def all(self) -> set[Task]:
        return asyncio.all_tasks(self._loop)

    def adopt(self, tasks: set[Task]) -> None:
        self._standing |= {task: _awaits_job(task) for task in tasks}

    def disown(self) -> set[Task]:
        standing, self._standing = self._standing, {}
        return {task for task in standing if not task.done()}

    def unlist(self) -> None:
        """From Python 3.14 on, a fork's `all_tasks` would lose those that it inherits."""
        self._unlisted = self.all()
        for task in self._unlisted:
            asyncio._unregister_task(task)

    def list_again(self) -> None:
        while self._unlisted:
            asyncio._register_task(self._unlisted.pop())

    def unfinished(self, *, besides: set[Task]) -> Iterator[Work]:
        self._standing = {task: kind for task, kind in self._standing.items() if not task.done()}
        for task in self.all() - besides:
            request, takes_jobs = chains.request_of(task), self._standing.get(task)
            if _awaits_job(task) or takes_jobs is False:
                continue
            if not (request or takes_jobs) and chains.calls(task)[-1:] == (_AWAITING_A_SIGN,):
                continue
            will_end = takes_jobs or (request and not chains.is_endless(task))
            name = getattr(task.get_coro(), "__qualname__", task.get_name())
            origin = callers.library_and_line(reversed(chains.frames(task)))
            yield Work(
                f"the task `{name}`", request, *origin, due=0.0 if will_end else float("inf")
            )
        for timer in loops.timers(self._loop):
            callback, request = chains.callback_of(timer), chains.request_of(timer)
            if request and _package_of(callback) not in _HARMLESS_TIMERS:
                name = getattr(callback, "__qualname__", type(callback).__name__)
                yield Work(f"a timer for `{name}`", request, due=timer.when())


def _awaits_job(task: Any) -> bool:
    waiter = getattr(task, "_fut_waiter", None)
    return bool(waiter and not waiter.done() and _TAKING_A_JOB.intersection(chains.calls(task)))


def _package_of(callback: Any) -> str:
    owner = getattr(callback, "__self__", None)
    module = getattr(callback, "__module__", None) or type(owner).__module__
    return module.partition(".")[0].lstrip("_")
