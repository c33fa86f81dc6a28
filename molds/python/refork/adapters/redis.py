"""redis-py: idle connections are closed. One in use belongs to a thread, such as a subscriber."""

from collections.abc import Iterator
from inspect import signature
from threading import Semaphore
from typing import Any

from refork.adapters import Adapter, Holding, LiveThread, _statements

_POOL = "redis.connection.ConnectionPool"
_CLIENT = "redis.client.Redis"
_ASYNC_POOL = "redis.asyncio.connection.ConnectionPool"
_ASYNC_CLIENT = "redis.asyncio.client.Redis"


class Redis(Adapter):
    versions = ("3", "9")
    classes = (_POOL, _CLIENT, _ASYNC_POOL, _ASYNC_CLIENT)

    def before_fork(self) -> None:
        if not self.promoting:
            self.each(_POOL, lambda pool: vars(pool).pop(_statements.KEY, None))
        if any(self.holdings([])):
            return
        self.each(_POOL, _disconnect_pool)
        self.each(_CLIENT, _disconnect_client)

    async def close_on_loop(self) -> None:
        if any(self.holdings([])):
            return
        await self.each_on_loop(_ASYNC_POOL, _disconnect_async_pool)
        await self.each_on_loop(_ASYNC_CLIENT, _disconnect_async_client)

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        """After SELECT, a new connection would lead to another database."""
        for pool in (*self.instances(_POOL), *self.instances(_ASYNC_POOL)):
            if session := vars(pool).get(_statements.KEY):
                yield from session.holdings(None)


def _disconnect_pool(pool: Any) -> None:
    if "inuse_connections" in signature(pool.disconnect).parameters:
        pool.disconnect(inuse_connections=False)
        return
    with pool.pool.mutex:
        for connection in filter(None, pool.pool.queue):
            connection.disconnect()


def _disconnect_client(client: Any) -> None:
    # Only with single_connection_client does it hold one outside its pool.
    lock = getattr(client, "single_connection_lock", None) or Semaphore()
    if getattr(client, "connection", None) and lock.acquire(blocking=False):
        try:
            client.connection.disconnect()
        finally:
            lock.release()


async def _disconnect_async_pool(pool: Any) -> None:
    """Each is out of the pool while it closes, since a task of the app may want one meanwhile."""
    available = getattr(pool, "_available_connections", [])
    for connection in list(available):
        if connection.is_connected and connection in available:
            available.remove(connection)
            try:
                await connection.disconnect()
            finally:
                available.append(connection)


async def _disconnect_async_client(client: Any) -> None:
    lock = getattr(client, "_single_conn_lock", None)
    if lock and client.single_connection_client and client.connection and not lock.locked():
        async with lock:
            await client.connection.disconnect()
