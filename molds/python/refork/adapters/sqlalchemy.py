"""SQLAlchemy: an engine's idle connections are closed, and it opens others on demand."""

import sys
from collections.abc import Iterator
from typing import Any

from refork.adapters import Adapter, Holding, LiveThread, _sessions, _statements

_ENGINE = "sqlalchemy.engine.base.Engine"
_RECORD = "sqlalchemy.pool.base._ConnectionRecord"


class SQLAlchemy(Adapter):
    versions = ("1.4", "3")
    classes = (_ENGINE, _RECORD)

    def before_fork(self) -> None:
        self.each(_ENGINE, self._dispose)

    async def close_on_loop(self) -> None:
        await self.each_on_loop(_ENGINE, self._dispose_on_loop)

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        for record in self._changed():
            connection = getattr(record.dbapi_connection, "driver_connection", None)
            yield from record.info[_statements.KEY].holdings(connection or record.dbapi_connection)

    def _dispose(self, engine: Any) -> None:
        if not getattr(engine.dialect, "is_async", False) and self._loses_nothing(engine):
            engine.dispose()

    async def _dispose_on_loop(self, engine: Any) -> None:
        if getattr(engine.dialect, "is_async", False) and self._loses_nothing(engine):
            await sys.modules["sqlalchemy.util"].greenlet_spawn(engine.dispose)

    def _loses_nothing(self, engine: Any) -> bool:
        if engine.name == "sqlite" and _is_in_memory(engine.url):
            return False
        if not self.promoting:
            return True
        _statements.require("sqlalchemy.engine.default")
        return not any(record._ConnectionRecord__pool is engine.pool for record in self._changed())

    def _changed(self) -> list[Any]:
        records = [each for each in self.instances(_RECORD) if vars(each).get("info")]
        return [
            each for each in records if each.dbapi_connection and each.info.get(_statements.KEY)
        ]


def _is_in_memory(url: Any) -> bool:
    name = url.database or ""
    options = "&".join(f"{key}={value}" for key, value in url.query.items())
    return _sessions.is_in_memory(f"{name}?{options}" if name.startswith("file:") else name)
