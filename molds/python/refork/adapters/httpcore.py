"""httpcore, and so httpx: idle connections are closed, and reopen on demand."""

from typing import Any

from refork.adapters import Adapter

_POOL = "httpcore.ConnectionPool"


class Httpcore(Adapter):
    versions = ("1.0.3", "2")
    classes = (_POOL,)

    def before_fork(self) -> None:
        self.each(_POOL, _close_idle)


def _close_idle(pool: Any) -> None:
    with pool._optional_thread_lock:
        # One that a request has just been given still calls itself idle.
        taken = [request.connection for request in pool._requests]
        for connection in list(pool._connections):
            if connection.is_idle() and connection not in taken:
                pool._connections.remove(connection)
                connection.close()
