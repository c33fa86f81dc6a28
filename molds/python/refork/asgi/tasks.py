"""Which of the event loop's tasks and timers a fork may carry, and which an exit must wait for.

Under plain preforking every worker runs the *standing* tasks, those of the import and the lifespan,
so they are no obstacle while they are idle. What a request has started would run in every fork.
"""

import asyncio
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple
from weakref import WeakSet

from refork import callers
from refork.asgi import chains, lifespan, loops, waits

Task = asyncio.Task[Any]

# Their timers only expire what is in memory.
_EXPIRING = ("aiohttp", "asyncpg", "aiocache", "async_lru", "refork")
# And these wake a task, which is judged by itself.
_HARMLESS_TIMERS = ("asyncio", "anyio", *_EXPIRING)


class Work(NamedTuple):
    name: str
    request: tuple[int, str, bytes] | None
    library: str | None = None
    line: str | None = None
    # When it can be expected to end, on the loop's clock. Infinite if there is no point in waiting.
    due: float = 0.0
    is_standing: bool = False

    def is_passing(self) -> bool:
        """It is no route's fault, and may soon be over."""
        return not self.request and not (self.is_standing and self.due == float("inf"))

    def origin(self) -> dict[str, Any]:
        """Its request, as the fields of a holding."""
        if not self.request:
            return {}
        return {"method": self.request[1], "path": self.request[2].decode("latin-1")}


class Tasks:
    """Made once, and inherited."""

    def __init__(self, loop: asyncio.AbstractEventLoop, own: lifespan.Lifespan) -> None:
        self._loop = loop
        self._lifespan = own
        self._of_import = WeakSet(self.all())
        # Standing tasks that have been seen idle, and so can be expected to come to rest again.
        self._resting: WeakSet[Task] = WeakSet()
        self._unlisted: set[Task] = set()
        # Freeing one would run its `finally` blocks.
        self._abandoned: list[object] = []

    def all(self) -> set[Task]:
        return asyncio.all_tasks(self._loop)

    def of_lifespan(self) -> set[Task]:
        """With those that they have started in turn, and without its own."""
        return set(filter(_is_of_lifespan, self.all())) - {self._lifespan.task}

    def are_idle(self) -> bool:
        return all([self._is_idle(task) for task in self._standing()])  # noqa: C419 (notes each)

    def started_by_lifespan(self, *, for_good: bool) -> Iterator[str]:
        """One that is not `for_good` may have ended by this time in another worker."""
        tasks = self.of_lifespan()
        for task in tasks:
            if not for_good or chains.is_endless(task) or waits.is_idle(task):
                yield _name_of_task(task)
        # A task's own time limit comes and goes with its wait.
        frames = [frame for task in tasks for frame in chains.frames(task)]
        held = {id(value) for frame in frames for value in frame.f_locals.values()}
        for timer in filter(_is_of_lifespan, loops.timers(self._loop)):
            callback = chains.callback_of(timer)
            if for_good and (id(timer) in held or id(callback) in held):
                continue
            if _package_of(callback) not in _HARMLESS_TIMERS:
                yield _name_of_timer(timer)

    def abandon_lifespan(self) -> None:
        """In a new worker: its tasks count as cancelled, and none of their code runs again."""
        tasks = list(filter(_is_of_lifespan, self._unlisted))
        waiters = list(filter(None, (getattr(task, "_fut_waiter", None) for task in tasks)))
        for future in (*tasks, *waiters):
            for callback, _ in list(future._callbacks or ()):
                future.remove_done_callback(callback)
        # A queue passes over a cancelled waiter, and a task's own `cancel` would resume it.
        for future in (*tasks, *waiters):
            if future in tasks or not hasattr(future, "get_coro"):
                base: Any = next(cls for cls in type(future).__mro__ if cls.__name__ == "Future")
                base.cancel(future)
        for timer in filter(_is_of_lifespan, loops.timers(self._loop)):
            if _package_of(chains.callback_of(timer)) not in _EXPIRING:
                timer.cancel()
        self._unlisted -= set(tasks)
        self._abandoned += [*tasks, *loops.take_generators(self._loop)]

    def hold_idle(self) -> Callable[[], None]:
        """Keeps the standing tasks from starting a round, until the result is called."""
        holds = [_Hold(task) for task in self._standing() if waits.is_idle(task)]

        def release() -> None:
            while holds:
                holds.pop().release()

        return release

    def unlist(self) -> None:
        """From Python 3.14 on, a fork's `all_tasks` would lose those that it inherits."""
        self._unlisted = self.all()
        for task in self._unlisted:
            asyncio._unregister_task(task)

    def list_again(self) -> None:
        while self._unlisted:
            asyncio._register_task(self._unlisted.pop())

    def unfinished(self, *, besides: set[Task]) -> Iterator[Work]:
        standing = self._standing()
        for task in self.all() - besides - {self._lifespan.task}:
            request = chains.request_of(task)
            if task in standing:
                if self._is_idle(task):
                    continue
                # What one round hands to the next may never be done with.
                will_end = task in self._resting and not waits.is_idle(task, may_hold=True)
            else:
                if waits.awaits_job(task) or waits.awaits_shutdown(task):
                    continue
                if not request and waits.awaits_sign(task):
                    continue
                will_end = bool(request) and not chains.is_endless(task)
            origin = callers.library_and_line(reversed(chains.frames(task)))
            due = 0.0 if will_end else float("inf")
            yield Work(_name_of_task(task), request, *origin, due, task in standing)
        for timer in loops.timers(self._loop):
            request = chains.request_of(timer)
            if not request or _package_of(chains.callback_of(timer)) in _HARMLESS_TIMERS:
                continue
            if not waits.only_forgets(timer):
                yield Work(_name_of_timer(timer), request, due=timer.when())

    def _standing(self) -> set[Task]:
        return self.of_lifespan() | (self.all() & set(self._of_import))

    def _is_idle(self, task: Task) -> bool:
        if is_idle := waits.is_idle(task):
            self._resting.add(task)
        return is_idle


class _Hold:
    """Puts off a task's waking, unless it is being cancelled."""

    def __init__(self, task: Any) -> None:
        self._waiter = task._fut_waiter
        self._callbacks = list(self._waiter._callbacks or ())
        for callback, _ in self._callbacks:
            self._waiter.remove_done_callback(callback)
        self._waiter.add_done_callback(self._release_if_cancelled)

    def _release_if_cancelled(self, waiter: asyncio.Future[Any]) -> None:
        if waiter.cancelled():
            self.release()

    def release(self) -> None:
        while self._callbacks:
            callback, context = self._callbacks.pop(0)
            self._waiter.add_done_callback(callback, context=context)


def _is_of_lifespan(holder: object) -> bool:
    return bool(chains.value_in(holder, lifespan.IS_WITHIN)) and not chains.request_of(holder)


def _name_of_task(task: Task) -> str:
    return f"the task `{getattr(task.get_coro(), '__qualname__', task.get_name())}`"


def _name_of_timer(timer: object) -> str:
    callback = chains.callback_of(timer)
    return f"a timer for `{getattr(callback, '__qualname__', type(callback).__name__)}`"


def _package_of(callback: Any) -> str:
    owner = getattr(callback, "__self__", None)
    module = getattr(callback, "__module__", None) or type(owner).__module__
    return module.partition(".")[0].lstrip("_")
