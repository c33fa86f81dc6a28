"""SQLAlchemy: an engine's idle connections are closed, and it opens others on demand."""

from typing import Any

from refork.adapters import Adapter

_ENGINE = "sqlalchemy.engine.base.Engine"


class SQLAlchemy(Adapter):
    versions = ("1", "3")
    classes = (_ENGINE,)

    def before_fork(self) -> None:
        self.each(_ENGINE, _dispose)


def _dispose(engine: Any) -> None:
    database = engine.url.database or ":memory:"
    in_memory = ":memory:" in database or engine.url.query.get("mode") == "memory"
    # An in-memory database would go with its connection; an async one needs its event loop.
    if not (engine.name == "sqlite" and in_memory) and not getattr(engine.dialect, "is_async", 0):
        engine.dispose()
