"""Kombu, and so Celery's producer: idle connections to the broker are closed, with their epoll."""

import sys
from typing import Any

from refork.adapters import Adapter

_POOL = "kombu.connection.ConnectionPool"


class Kombu(Adapter):
    versions = ("5", "6")
    classes = (_POOL,)

    def before_fork(self) -> None:
        self.each(_POOL, _close_idle)


def _close_idle(pool: Any) -> None:
    lazy, idle = sys.modules["kombu.utils.functional"].lazy, pool._resource
    with idle.mutex:
        opened = [each for each in idle.queue if not isinstance(each, lazy)]
        for connection in opened:
            idle.queue[idle.queue.index(connection)] = lazy(pool.new)
    for connection in opened:
        poller = getattr(getattr(connection._transport, "cycle", None), "poller", None)
        pool.close_resource(connection)
        if poller:
            poller.close()
