"""Django: its database and cache connections reopen on demand."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from importlib import import_module
from threading import current_thread, get_ident, main_thread
from typing import Any

from refork.adapters import Adapter, Holding, LiveThread, _sessions, _statements

_WRAPPER = "django.db.backends.base.base.BaseDatabaseWrapper"


class Django(Adapter):
    versions = ("2", "2100")
    classes = (_WRAPPER,)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # By alias: the connections that threads have left open as they ended.
        self._left: defaultdict[str, list[Any]] = defaultdict(list)

    def after_load(self) -> None:
        """Django would otherwise import every view at each worker's first request."""
        if _is_set_up() and getattr(sys.modules["django.conf"].settings, "ROOT_URLCONF", None):
            _ = import_module("django.urls").get_resolver().reverse_dict

    def before_thread_ends(self) -> None:
        if not _is_set_up():
            return
        if db := sys.modules.get("django.db"):
            for wrapper in _of_this_thread(db.connections):
                if self._loses_nothing(wrapper):
                    wrapper.close()
                elif current_thread() is not main_thread():
                    self._leave_to_next_thread(db.connections, wrapper)
        if cache := sys.modules.get("django.core.cache"):
            cache.close_caches()

    def before_fork(self) -> None:
        """Close the psycopg pools, which all threads share."""
        if self.promoting and any(_changed_in_pools()):
            return
        if _is_set_up() and (db := sys.modules.get("django.db")):
            for alias, settings in db.connections.databases.items():
                if settings.get("OPTIONS", {}).get("pool"):
                    getattr(db.connections[alias], "close_pool", lambda: None)()

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        for wrapper in self.instances(_WRAPPER):
            if session := _statements.of_django(wrapper):
                yield from session.holdings(wrapper.connection)

    def _loses_nothing(self, wrapper: Any) -> bool:
        if wrapper.connection is None:
            return True
        if wrapper.vendor == "sqlite" and _sessions.is_in_memory(wrapper.settings_dict["NAME"]):
            return False
        if not self.inheritance.has_forked():
            return True
        _statements.require("django.db.backends.utils")
        return not _statements.of_django(wrapper)

    def _leave_to_next_thread(self, handler: Any, wrapper: Any) -> None:
        """A worker's threads end before a promotion, and others take their place."""
        self._left[wrapper.alias].append(wrapper)

        def create_connection(alias: str) -> Any:
            with suppress(IndexError):
                if current_thread() is not main_thread():
                    taken = self._left[alias].pop()
                    taken._thread_ident = get_ident()
                    return taken
            return type(handler).create_connection(handler, alias)

        handler.create_connection = create_connection


def _of_this_thread(handler: Any) -> list[Any]:
    return [handler[alias] for alias in handler if hasattr(handler._connections, alias)]


def _changed_in_pools() -> Iterator[bool]:
    for connection, session in list(_statements.OF_DRIVERS.items()):
        yield bool(session) and not getattr(connection, "closed", True)


def _is_set_up() -> bool:
    apps = sys.modules.get("django.apps")
    return bool(apps and apps.apps.ready)
