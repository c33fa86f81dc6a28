"""asyncpg: a pool's idle connections are closed, and it opens others on demand."""

from asyncio import get_running_loop
from typing import Any

from refork import instances
from refork.adapters import Adapter

_POOL = "asyncpg.pool.Pool"


class Asyncpg(Adapter):
    versions = ("0.27", "1")
    classes = (_POOL,)

    async def close_on_loop(self) -> None:
        self.each(_POOL, _close_idle)


def _close_idle(pool: Any) -> None:
    if pool._closed:
        instances.forget(_POOL, pool)
    elif pool._initialized and pool._loop is get_running_loop():
        # Or it would connect again at once.
        least, pool._minsize = pool._minsize, 0
        try:
            for holder in list(pool._queue._queue):
                holder.terminate()
        finally:
            pool._minsize = least
