"""redis-py: idle connections are closed. One in use belongs to a thread, such as a subscriber."""

from inspect import signature
from threading import Semaphore
from typing import Any

from refork.adapters import Adapter

_POOL = "redis.connection.ConnectionPool"
_CLIENT = "redis.client.Redis"


class Redis(Adapter):
    versions = ("3", "9")
    classes = (_POOL, _CLIENT)

    def before_fork(self) -> None:
        self.each(_POOL, _disconnect_pool)
        self.each(_CLIENT, _disconnect_client)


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
