"""asyncpg: a pool's idle connections are closed, and it opens others on demand."""

from asyncio import get_running_loop
from collections.abc import Iterator
from typing import Any

from refork import instances
from refork.adapters import Adapter, Holding, LiveThread, _statements

_POOL = "asyncpg.pool.Pool"


class Asyncpg(Adapter):
    versions = ("0.27", "1")
    classes = (_POOL,)

    async def close_on_loop(self) -> None:
        _statements.require("asyncpg.connection")
        self.each(_POOL, _close_idle)

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        for pool in self.instances(_POOL):
            for holder in getattr(pool, "_holders", ()):
                if session := _session_of(holder):
                    yield from session.holdings(holder._con)


def _session_of(holder: Any) -> Any:
    return holder._con and not holder._con.is_closed() and _statements.OF_DRIVERS.get(holder._con)


def _close_idle(pool: Any) -> None:
    if pool._closed:
        instances.forget(_POOL, pool)
    elif pool._initialized and pool._loop is get_running_loop():
        # Or it would connect again at once.
        least, pool._minsize = pool._minsize, 0
        try:
            for holder in list(pool._queue._queue):
                if not _session_of(holder):
                    holder.terminate()
        finally:
            pool._minsize = least
