"""Where each database library's statements pass, and where its sessions are kept."""

import re
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from linecache import getline
from types import FrameType
from typing import Any
from weakref import WeakKeyDictionary

from refork import callers
from refork.adapters._sessions import Session, watch
from refork.errors import ReforkError

KEY = "_refork_session"
# Those of psycopg and asyncpg, by connection.
OF_DRIVERS: WeakKeyDictionary[Any, Session] = WeakKeyDictionary()
# Most drivers are native code, whose statements cannot be read.
_OF_DRIVER = "whatever the app has set", "through its driver"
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


def _uses_driver(caller: FrameType) -> bool:
    """Whether the app's own code does more there than test the connection."""
    if caller.f_code.co_name == "__getattr__":  # Of a proxy, as `django.db.connection` is.
        caller = caller.f_back or caller
    path = caller.f_code.co_filename
    if path.startswith("<") or not callers.is_apps(path):
        return False
    return not re.match(r"\s*(if|elif|while|assert)\b", getline(path, caller.f_lineno))


def _watch_apps_calls(owner: Any, method: str, session: Callable[[Any], Session]) -> None:
    original = getattr(owner, method)

    @wraps(original)
    def watched(receiver: Any, *arguments: Any, **keywords: Any) -> Any:
        result = original(receiver, *arguments, **keywords)
        if _uses_driver(sys._getframe(1)):
            session(receiver).add(*_OF_DRIVER)
        return result

    setattr(owner, method, watched)


def _sqlalchemy(module: Any) -> None:
    def read(context: Any) -> Any:
        # `info` is emptied when the connection is replaced.
        return context.statement, lambda: context.root_connection.info.setdefault(KEY, Session())

    # Unlike `do_execute`, no dialect overrides it.
    watch(module.DefaultExecutionContext, "_setup_result_proxy", read)


def _sqlalchemy_pool(module: Any) -> None:
    # Every statement needs a cursor, and the second is for drivers whose connections run them.
    for method in ("cursor", "__getattr__"):
        _watch_apps_calls(
            module._ConnectionFairy, method, lambda it: it.info.setdefault(KEY, Session())
        )


def _django_session(wrapper: Any) -> Session:
    found = of_django(wrapper) or Session()
    vars(wrapper)[KEY] = wrapper.connection, found
    return found


def _django(module: Any) -> None:
    def read(cursor: Any, sql: Any, *_: Any, **__: Any) -> Any:
        text = sql if isinstance(sql, str) else sql.as_string(cursor.db.connection)
        return text, lambda: _django_session(cursor.db)

    def read_procedure(cursor: Any, name: str, *_: Any, **__: Any) -> Any:
        return read(cursor, f"call {name}")

    watch(module.CursorWrapper, "_execute_with_wrappers", read)
    watch(module.CursorWrapper, "callproc", read_procedure)


def _django_wrapper(module: Any) -> None:
    def get(wrapper: Any) -> Any:
        connection = vars(wrapper).get("connection")
        if connection is not None and _uses_driver(sys._getframe(1)):
            _django_session(wrapper).add(*_OF_DRIVER)
        return connection

    def put(wrapper: Any, connection: Any) -> None:
        vars(wrapper)["connection"] = connection

    module.BaseDatabaseWrapper.connection = property(get, put)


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
    "sqlalchemy.pool.base": _sqlalchemy_pool,
    "django.db.backends.utils": _django,
    "django.db.backends.base.base": _django_wrapper,
    "psycopg_pool.base": _psycopg,
    "asyncpg.connection": _asyncpg,
    "redis.commands.core": _redis,
}
