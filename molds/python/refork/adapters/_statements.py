"""Where each database library's statements pass, and where its sessions are kept."""

import sys
from contextlib import suppress
from typing import Any
from weakref import WeakKeyDictionary

from refork.adapters._sessions import Session, watch
from refork.errors import ReforkError

KEY = "_refork_session"
# Those of psycopg and asyncpg, by connection.
OF_DRIVERS: WeakKeyDictionary[Any, Session] = WeakKeyDictionary()
_watched: set[str] = set()


def watch_module(module: Any) -> None:
    with suppress(AttributeError, KeyError):  # Another version, which keeps its connections.
        _WATCHERS[module.__name__](module)
        _watched.add(module.__name__)


def require(module: str) -> None:
    """Before an adapter closes a connection that requests have used."""
    if module not in _watched:
        raise ReforkError("it cannot see which statements this version runs")


def of_django(wrapper: Any) -> Session | None:
    connection, session = vars(wrapper).get(KEY, (None, None))
    return session if connection is vars(wrapper).get("connection") else None


def _sqlalchemy(module: Any) -> None:
    def read(context: Any) -> Any:
        # `info` is emptied when the connection is replaced.
        return context.statement, lambda: context.root_connection.info.setdefault(KEY, Session())

    # Unlike `do_execute`, no dialect overrides it.
    watch(module.DefaultExecutionContext, "_setup_result_proxy", read)


def _django(module: Any) -> None:
    def session(wrapper: Any) -> Session:
        found = of_django(wrapper) or Session()
        vars(wrapper)[KEY] = wrapper.connection, found
        return found

    def read(cursor: Any, sql: Any, *_: Any, **__: Any) -> Any:
        text = sql if isinstance(sql, str) else sql.as_string(cursor.db.connection)
        return text, lambda: session(cursor.db)

    watch(module.CursorWrapper, "_execute_with_wrappers", read)


def _psycopg(module: Any) -> None:
    def read(cursor: Any, query: Any, *_: Any, **__: Any) -> Any:
        if not isinstance(query, str):
            query = query.decode() if isinstance(query, bytes) else query.as_string(cursor)
        return query, lambda: OF_DRIVERS.setdefault(cursor.connection, Session())

    watch(sys.modules["psycopg"].Cursor.__mro__[1], "_convert_query", read)


def _asyncpg(module: Any) -> None:
    def read(connection: Any, query: str, *arguments: Any, **_: Any) -> Any:
        return query, lambda: OF_DRIVERS.setdefault(connection, Session())

    def read_script(connection: Any, query: str, *arguments: Any, **_: Any) -> Any:
        # With arguments it passes `_get_statement` too.
        return read(connection, "select" if arguments else query)

    watch(module.Connection, "_get_statement", read)
    watch(module.Connection, "execute", read_script)


def _redis(module: Any) -> None:
    def read(client: Any, *_: Any, **__: Any) -> Any:
        return "set database", lambda: vars(client.connection_pool).setdefault(KEY, Session())

    watch(module.ManagementCommands, "select", read)


_WATCHERS = {
    "sqlalchemy.engine.default": _sqlalchemy,
    "django.db.backends.utils": _django,
    "psycopg_pool.base": _psycopg,
    "asyncpg.connection": _asyncpg,
    "redis.commands.core": _redis,
}
