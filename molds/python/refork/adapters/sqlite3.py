"""sqlite3: a new mold closes its copy of a connection that each process opens for itself.

A database in WAL mode stays locked and mapped while it is open. A copy that was left open would
make SQLite believe that a fork holds its parent's locks.
"""

import os
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from refork import heap, instances, origins
from refork.adapters import Adapter, Holding, LiveThread
from refork.state import asks


class Sqlite3(Adapter):
    def in_mold(self) -> None:
        """The worker still has its lock, so closing neither checkpoints nor removes the log."""
        for connections in _reopened().values():
            for connection in connections:
                connection.close()

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        for path in _reopened() if self.promoting else ():
            for suffix in ("", "-wal", "-shm"):
                yield Holding("file", path + suffix, "safe")


def _reopened() -> dict[str, list[Any]]:
    """By path, where that holds for every connection to it."""
    if not any(map(asks.checks_before, set(origins.database_trails.values()))):
        return {}
    sqlite3, by_path = sys.modules["sqlite3"], defaultdict(list)
    # They take no weak reference, so `classes` would keep them open.
    found: Iterator[Any] = instances.select(
        heap.recent_objects(), lambda cls: issubclass(cls, sqlite3.Connection)
    )
    for connection in found:
        with suppress(sqlite3.ProgrammingError):
            _ = connection.total_changes  # Raises if it is closed.
            if (path := _path(connection)) is None:
                return {}
            by_path[path].append(connection)
    return {path: each for path, each in by_path.items() if all(map(_is_reopened, each)) and path}


def _path(connection: Any) -> str | None:
    """Empty for one in memory, and None if another thread owns the connection."""
    sqlite3 = sys.modules["sqlite3"]
    with suppress(sqlite3.Error):
        return os.fsdecode(sqlite3.Cursor(connection).execute("PRAGMA database_list").fetchone()[2])
    return None


def _is_reopened(connection: Any) -> bool:
    checks = asks.checks_before(origins.database_trails.get(id(connection), ()))
    return not connection.in_transaction and any(check.subject is asks.PID for check in checks)
