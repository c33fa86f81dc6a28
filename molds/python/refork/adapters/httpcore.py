"""httpcore, and so httpx: idle connections are closed, and reopen on demand."""

from typing import Any

from refork.adapters import Adapter

_POOL = "httpcore.ConnectionPool"
_ASYNC_POOL = "httpcore.AsyncConnectionPool"


class Httpcore(Adapter):
    versions = ("1.0.3", "2")
    classes = (_POOL, _ASYNC_POOL)

    def before_fork(self) -> None:
        self.each(_POOL, _close_idle)

    async def close_on_loop(self) -> None:
        await self.each_on_loop(_ASYNC_POOL, _close_idle_on_loop)


def _close_idle(pool: Any) -> None:
    for connection in _take_idle(pool):
        connection.close()


async def _close_idle_on_loop(pool: Any) -> None:
    for connection in _take_idle(pool):
        await connection.aclose()


def _take_idle(pool: Any) -> list[Any]:
    with pool._optional_thread_lock:
        # One that a request has just been given still calls itself idle.
        taken = [request.connection for request in pool._requests]
        idle = [each for each in pool._connections if each.is_idle() and each not in taken]
        for connection in idle:
            pool._connections.remove(connection)
    return idle
