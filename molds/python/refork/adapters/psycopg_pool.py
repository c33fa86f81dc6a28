"""psycopg_pool: in a fork an open pool starts again, with threads and connections of its own.

The worker's pool is left as it is, since `close` is final and other threads may be using it.
"""

from collections.abc import Iterator
from threading import RLock
from typing import Any

from refork import sockets
from refork.adapters import Adapter, Holding, LiveThread, _statements

_POOL = "psycopg_pool.pool.ConnectionPool"
_ASYNC_POOL = "psycopg_pool.pool_async.AsyncConnectionPool"


class PsycopgPool(Adapter):
    versions = ("3.2", "4")
    classes = (_POOL, _ASYNC_POOL)

    def before_fork(self) -> None:
        if not self.promoting:
            self.each(_POOL, _close_idle)

    async def close_on_loop(self) -> None:
        await self.each_on_loop(_ASYNC_POOL, _close_idle_on_loop)

    def in_mold(self) -> None:
        self.each(_POOL, lambda pool: _restart(pool, 0))

    def in_worker(self) -> None:
        self.each(_POOL, lambda pool: _restart(pool, pool.min_size))

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        _statements.require("psycopg_pool.base")
        for pool in (*self.instances(_POOL), *self.instances(_ASYNC_POOL)):
            for connection in _idle(pool):
                if session := _statements.OF_DRIVERS.get(connection):
                    yield from session.holdings(connection)
        for pool in self.instances(_POOL):
            for thread in threads:
                if thread.python and thread.python in (*pool._workers, pool._sched_runner):
                    # It may hold a connection that it is making or resetting.
                    has_task = "psycopg_pool.pool.run" in thread.calls
                    yield thread.holding("passing" if has_task and self.promoting else "safe")
            for connection in _idle(pool):
                yield Holding("descriptor", connection.fileno(), "safe")


def _idle(pool: Any) -> list[Any]:
    return [connection for connection in pool._pool.copy() if not connection.closed]


def _close_idle(pool: Any) -> None:
    """It grows again on demand."""
    with pool._lock:
        while pool._pool:
            pool._pool.pop().close()
            pool._nconns -= 1


async def _close_idle_on_loop(pool: Any) -> None:
    """Its tasks cross the fork with the loop."""
    _statements.require("psycopg_pool.base")
    while pool._pool and not any(map(_statements.OF_DRIVERS.get, pool._pool)):
        pool._nconns -= 1
        await pool._pool.pop().close()


def _restart(pool: Any, connections: int) -> None:
    if pool.closed:
        return
    for connection in _idle(pool):
        sockets.sever([connection.fileno()])  # Or closing it would end the parent's session.
        connection.close()
    pool._pool.clear()
    pool._waiting.clear()
    pool._lock, pool._workers, pool._pool_full_event = RLock(), [], None
    pool._nconns = pool._nconns_min = connections
    pool._growing, pool._opened, pool._closed = False, False, True
    pool.open()
