"""SQLAlchemy: an engine's idle connections are closed, and it opens others on demand."""

import sys
from typing import Any

from refork.adapters import Adapter

_ENGINE = "sqlalchemy.engine.base.Engine"


class SQLAlchemy(Adapter):
    versions = ("1", "3")
    classes = (_ENGINE,)

    def before_fork(self) -> None:
        self.each(_ENGINE, _dispose)

    async def close_on_loop(self) -> None:
        await self.each_on_loop(_ENGINE, _dispose_on_loop)


def _dispose(engine: Any) -> None:
    if not (_is_in_memory(engine) or getattr(engine.dialect, "is_async", False)):
        engine.dispose()


async def _dispose_on_loop(engine: Any) -> None:
    if not _is_in_memory(engine) and getattr(engine.dialect, "is_async", False):
        await sys.modules["sqlalchemy.util"].greenlet_spawn(engine.dispose)


def _is_in_memory(engine: Any) -> bool:
    """Such a database would go with its connection."""
    database = engine.url.database or ":memory:"
    in_memory = ":memory:" in database or engine.url.query.get("mode") == "memory"
    return bool(engine.name == "sqlite" and in_memory)
