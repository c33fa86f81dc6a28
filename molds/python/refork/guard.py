"""The app's say in when this process forks."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import Condition, get_ident


class Guard:
    """A lock that any number of the app's threads can share, or the forking thread can have."""

    def __init__(self) -> None:
        self.unsafe_reason: str | None = None
        self.on_unsafe: Callable[[str], None] = lambda reason: None
        self._changed = Condition()
        self._depths: Counter[int] = Counter()
        self._forker: int | None = None

    def enter(self) -> int:
        thread = get_ident()
        with self._changed:
            # Newcomers queue behind a waiting fork, or busy threads would starve it.
            self._changed.wait_for(lambda: self._forker in (None, thread) or self._depths[thread])
            self._depths[thread] += 1
        return thread

    def leave(self, thread: int) -> None:
        with self._changed:
            self._depths -= Counter([thread])
            self._changed.notify_all()

    def is_held_here(self) -> bool:
        """On an event loop, by a task that is waiting."""
        return bool(self._depths[get_ident()])

    def take(self, seconds: float) -> bool:
        """Wait until no guarded block runs, and let none start before `release`."""
        with self._changed:
            self._forker = get_ident()
            return self._changed.wait_for(lambda: not self._depths, seconds)

    def release(self) -> None:
        with self._changed:
            self._forker = None
            self._changed.notify_all()

    def forget_other_threads(self) -> None:
        self._changed = Condition()
        self._depths = +Counter({get_ident(): self._depths[get_ident()]})
        self._forker = None


GUARD = Guard()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=GUARD.forget_other_threads)


@contextmanager
def prevent_fork() -> Iterator[None]:
    """Keep refork from forking this process while the block runs. Blocks may nest and overlap."""
    thread = GUARD.enter()
    try:
        yield
    finally:
        GUARD.leave(thread)


def no_longer_fork_safe(reason: str = "the app called refork.no_longer_fork_safe()") -> None:
    """Never promote this worker. Called while the app loads, it covers every worker."""
    if GUARD.unsafe_reason is None:
        GUARD.unsafe_reason = reason
        GUARD.on_unsafe(reason)
