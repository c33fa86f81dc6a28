"""urllib3, and so requests and botocore: idle connections are closed, and reopen on demand."""

from typing import Any

from refork.adapters import Adapter

_POOL = "urllib3.connectionpool.HTTPConnectionPool"


class Urllib3(Adapter):
    versions = ("1", "3")
    classes = (_POOL,)

    def before_fork(self) -> None:
        self.each(_POOL, _close_idle)


def _close_idle(pool: Any) -> None:
    if (idle := pool.pool) is not None:
        with idle.mutex:
            for connection in filter(None, idle.queue):
                connection.close()
