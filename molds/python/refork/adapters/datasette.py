"""Datasette: a database's idle writer thread starts again in a fork, at its next write."""

from collections.abc import Iterator
from typing import Any

from refork import callers
from refork.adapters import Adapter, Holding, LiveThread

_DATABASE = "datasette.database.Database"
_IDLE = ("datasette.database._execute_writes", "queue.get", "threading.wait")


class Datasette(Adapter):
    versions = ("0.60", "1")
    classes = (_DATABASE,)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # A database in memory lasts only while a connection to it is open.
        self._anchors: dict[str, object] = {}

    def in_child(self) -> None:
        for database in self.instances(_DATABASE):
            database._write_thread = database._write_queue = None

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        for database in self.instances(_DATABASE):
            for thread in threads:
                if thread.python and thread.python is database._write_thread:
                    is_idle = thread.calls[-3:] == _IDLE and database._write_queue.empty()
                    if is_idle and database.memory_name:
                        writer = list(callers.outwards(thread.frame))[len(_IDLE) - 1]
                        self._anchors.setdefault(database.memory_name, writer.f_locals["conn"])
                    yield thread.holding("safe" if is_idle else "passing")
