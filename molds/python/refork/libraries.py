"""Has well-known libraries let go of what two processes must not share, and renews them after.

Their objects are found in the heap by class name, so that nothing is imported or patched.
"""

import sys
from collections.abc import Callable
from contextlib import suppress
from inspect import signature
from queue import SimpleQueue
from threading import Semaphore
from typing import Any
from weakref import WeakValueDictionary

from refork import django_support, heap
from refork.orders import Orders


def _dispose_engine(engine: Any) -> None:
    database = engine.url.database or ":memory:"
    in_memory = ":memory:" in database or engine.url.query.get("mode") == "memory"
    # An in-memory database would go with its connection; an async one needs its event loop.
    if not (engine.name == "sqlite" and in_memory) and not getattr(engine.dialect, "is_async", 0):
        engine.dispose()


def _disconnect_redis_pool(pool: Any) -> None:
    # A connection in use belongs to a thread of the app, such as a subscriber.
    if "inuse_connections" in signature(pool.disconnect).parameters:
        pool.disconnect(inuse_connections=False)
    else:
        _close_queued(pool.pool, "disconnect")


def _disconnect_redis_client(client: Any) -> None:
    # Only with single_connection_client does it hold one outside its pool.
    lock = getattr(client, "single_connection_lock", None) or Semaphore()
    if getattr(client, "connection", None) and lock.acquire(blocking=False):
        try:
            client.connection.disconnect()
        finally:
            lock.release()


def _close_http_pool(pool: Any) -> None:
    if pool.pool is not None:
        _close_queued(pool.pool, "close")


def _close_queued(idle: Any, method: str) -> None:
    with idle.mutex:
        for connection in filter(None, idle.queue):
            getattr(connection, method)()


def _flush_file(file: Any) -> None:
    with suppress(OSError, ValueError):  # Closed, or its reader has gone.
        if file.writable():
            file.flush()


def _flush_log_handler(handler: Any) -> None:
    with suppress(OSError, ValueError):
        handler.flush()


_RELEASERS: dict[str, Callable[[Any], None]] = {
    "logging.Handler": _flush_log_handler,
    "_io.TextIOWrapper": _flush_file,
    "_io.BufferedWriter": _flush_file,
    "_io.BufferedRandom": _flush_file,
    "sqlalchemy.engine.base.Engine": _dispose_engine,
    "redis.connection.ConnectionPool": _disconnect_redis_pool,
    "redis.client.Redis": _disconnect_redis_client,
    "urllib3.connectionpool.HTTPConnectionPool": _close_http_pool,
}
_EXECUTOR = "concurrent.futures.thread.ThreadPoolExecutor"

# Objects found so far, by class name and then by id. Once frozen they cannot be found again.
_found: dict[str, WeakValueDictionary[int, Any]] = {
    name: WeakValueDictionary() for name in (*_RELEASERS, _EXECUTOR)
}


def release(orders: Orders, objects: Callable[[], list[object]] = heap.recent_objects) -> None:
    """Close connections and flush buffers. One that stays open is for the monitor to judge."""
    release_thread(orders)
    _attempt(orders, "Django's pools", django_support.close_pools)
    _remember(objects())
    for name, releaser in _RELEASERS.items():
        for instance in list(_found[name].values()):
            _attempt(orders, name, releaser, instance)


def release_thread(orders: Orders) -> None:
    """Close the connections that only the calling thread can reach."""
    _attempt(orders, "Django's connections", django_support.close_thread_connections)


def flush_standard_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()


def renew() -> None:
    """In a new child: reseed the global generators, and let executors start new threads."""
    for name in ("random", "numpy.random"):
        if seed := getattr(sys.modules.get(name), "seed", None):
            seed()
    for executor in list(_found[_EXECUTOR].values()):
        # It would wait for ever on threads that it takes to be idle. Its queue is the parent's job.
        executor._threads = set()
        executor._idle_semaphore = Semaphore(0)
        executor._work_queue = SimpleQueue()


def _remember(objects: list[object]) -> None:
    # `type` rather than `isinstance`, which would wake lazy proxies through `__class__`.
    classes = {id(cls): cls for cls in map(type, objects)}
    wanted = {
        key: _found[name]
        for key, cls in classes.items()
        for base in cls.__mro__
        if (name := f"{getattr(base, '__module__', '')}.{base.__name__}") in _found
    }
    for instance in objects:
        if (found := wanted.get(id(type(instance)))) is not None:
            found[id(instance)] = instance


def _attempt(orders: Orders, what: str, step: Callable[..., None], *arguments: object) -> None:
    try:
        step(*arguments)
    except Exception as error:
        orders.log_error(error, f"releasing {what} before a fork")
