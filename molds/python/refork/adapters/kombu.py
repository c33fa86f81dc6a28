"""Kombu, and so Celery's producer: idle connections to the broker are closed."""

import sys
from collections.abc import Iterator
from typing import Any

from refork.adapters import Adapter, Holding, LiveThread

_POOL = "kombu.connection.ConnectionPool"
# Every transport to Redis has one, with an epoll that only a consumer uses.
_POLLER = "kombu.transport.redis.MultiChannelPoller"


class Kombu(Adapter):
    versions = ("5", "6")
    classes = (_POOL, _POLLER)

    def before_fork(self) -> None:
        self.each(_POOL, _close_idle)

    def in_child(self) -> None:
        for each in self._unused_pollers():
            each.poller.close()
            each.poller = type(each.poller)()

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        for each in self._unused_pollers():
            yield Holding("descriptor", each.poller._epoll.fileno(), "safe")

    def _unused_pollers(self) -> list[Any]:
        pollers = self.instances(_POLLER)
        return [one for one in pollers if hasattr(one.poller, "_epoll") and not one._chan_to_sock]


def _close_idle(pool: Any) -> None:
    lazy, idle = sys.modules["kombu.utils.functional"].lazy, pool._resource
    with idle.mutex:
        opened = [each for each in idle.queue if not isinstance(each, lazy)]
        for connection in opened:
            idle.queue[idle.queue.index(connection)] = lazy(pool.new)
    for connection in opened:
        pool.close_resource(connection)
