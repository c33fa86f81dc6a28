"""asyncio: a loop that the app runs now and then gets its own epoll in each fork."""

import selectors
from collections.abc import Iterator
from typing import Any

from refork.adapters import Adapter, Holding, LiveThread
from refork.asgi import loops

_LOOP = "asyncio.selector_events.BaseSelectorEventLoop"


class IdleLoops(Adapter):
    classes = (_LOOP,)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._idle: list[Any] = []

    def before_fork(self) -> None:
        self._idle = [loop for loop in self.instances(_LOOP) if _is_idle(loop)]

    def in_child(self) -> None:
        for loop in filter(_is_idle, self._idle):
            loops.renew_descriptors(loop)

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        for loop in filter(_is_idle, self._idle):
            for each in (loop._selector, loop._ssock, loop._csock):
                yield Holding("descriptor", each.fileno(), "safe")


def _is_idle(loop: Any) -> bool:
    """It watches nothing but what wakes it, and would do nothing if it ran."""
    if loop is loops.serving or loop.is_closed() or loop.is_running():
        return False
    if not isinstance(loop._selector, selectors.EpollSelector) or len(loop._selector.get_map()) > 1:
        return False
    return not (loop._ready or loops.timers(loop))
