"""What requests have changed in a database session, and closing its connection would undo.

The statements are read as they pass, so that the route and the line are known, and no server is
asked anything.
"""

import re
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from inspect import iscoroutinefunction
from os.path import isfile
from threading import current_thread
from types import FrameType
from typing import Any, NamedTuple
from urllib.parse import unquote

from refork import callers, origins
from refork.adapters import Holding

_ADVICE = (
    "Make it last for one transaction, as with SET LOCAL or ON COMMIT DROP, or have the library "
    "make it at each connect"
)
_LOCK = "a lock"
_TABLE = "the temporary object"
_SETTING = "the setting"
_PROCEDURE = "whatever was set by the procedure"
# Most statements are through after this and a search or two.
_IS_PLAIN = re.compile(
    r"\s*(?:select|insert|update|delete|with|begin|commit|savepoint|release|rollback)\b", re.I
).match
_SIGNS = ("advisory_", "_lock(", "_locks(", "set_config", " temp ", " temporary ", ";", ":=")
_PARTS = re.compile(r"'[^']*'|--[^\n]*|/\*.*?\*/|(;)", re.S)
_NAME = r"(?:(?:pg_)?temp\.)?([\w.$#@]+)"
_OBJECT = r"(?:table|view|sequence|trigger|function)\s+(?:if\s+(?:not\s+)?exists\s+)?"
_LOOKING = "table_x?info|table_list|index_x?info|index_list|foreign_key_(?:list|check)"
_CHANGES = (
    (_TABLE, rf"create\s+(?:or\s+replace\s+|global\s+|local\s+)?temp\w*\s+{_OBJECT}{_NAME}"),
    (_TABLE, rf"create\s+(?:virtual\s+)?{_OBJECT}(?=(?:pg_)?temp\.|#){_NAME}"),
    (_TABLE, rf"(?:select|with)\b.*?\binto\s+(?:local\s+)?temp(?:orary)?\s+(?:table\s+)?{_NAME}"),
    (_SETTING, rf"set\s+(?!local\s|transaction\s|constraints\s)(?:session\s+)?{_NAME}"),
    (_SETTING, r".*?\bset_config\s*\(\s*'?([^',]+)(?!.*,\s*(?:true|'t')\s*\))"),
    (_SETTING, rf"pragma\s+(?:\w+\.)?(?!{_LOOKING}|user_version|wal_checkpoint)(\w+)\s*[=(]"),
    (_SETTING, r"(use|alter\s+session|load)\s+(?!data\b|xml\b)"),
    (_SETTING, r"select\b.*?(@\w+)\s*:="),
    (_PROCEDURE, rf"(?:call|exec|execute\s+procedure)\s+{_NAME}"),
    (_PROCEDURE, r"(do)\s"),
    ("the attached database", rf"attach\b.*\bas\s+{_NAME}"),
    ("the subscription", rf"listen\s+{_NAME}"),
    ("the prepared statement", rf"prepare\s+(?!transaction\s){_NAME}"),
    ("the cursor", rf"declare\s+{_NAME}.*?\bwith\s+hold\b"),
)
_UNDOINGS = (
    (_TABLE, rf"drop\s+(?:temporary\s+)?{_OBJECT}{_NAME}"),
    (_SETTING, rf"reset\s+{_NAME}"),
    (_SETTING, rf"set\s+(?:session\s+)?{_NAME}\s*(?:to|=)\s*default\b"),
    ("the attached database", rf"detach\s+(?:database\s+)?{_NAME}"),
    ("the subscription", r"unlisten\s+([\w.*]+)"),
    ("the prepared statement", rf"deallocate\s+(?:prepare\s+)?{_NAME}"),
    ("the cursor", rf"close\s+{_NAME}"),
)
_LOCKING = r"\b(pg_advisory_lock(?:_shared)?|pg_try_advisory_lock(?:_shared)?|get_lock)\s*\("
_UNLOCKING = r"\b(?:pg_advisory_unlock(?:_shared)?|release_lock)\s*\("
_UNLOCKING_ALL = r"\b(?:pg_advisory_unlock_all|release_all_locks)\s*\("
# A statement beneath one of these runs again at each connect.
_CONNECTING = {
    "django.db.backends.base.base.connect",
    "psycopg_pool.pool._connect",
    "psycopg_pool.pool_async._connect",
    "asyncpg.pool._get_new_connection",
    "sqlalchemy.pool.base.__connect",
}


class Change(NamedTuple):
    kind: str
    name: str
    # The `line`, `method` and `path` of its holdings.
    where: dict[str, Any]


class Session:
    def __init__(self) -> None:
        self.changes: list[Change] = []

    def __bool__(self) -> bool:
        return bool(self.changes)

    def holdings(self, connection: object) -> Iterator[Holding]:
        for kind, name, where in self.changes:
            state = f"a connection whose session has {kind} {name}"
            yield Holding("library", None, "unsafe", state, _ADVICE, **where)
            # Other processes count on this one to go on holding it.
            if kind == _LOCK:
                yield Holding("job", name="a lock in a database", **where)
        # The worker is unfit anyway, and closing the connection would be the wrong advice.
        if self.changes and (descriptor := _descriptor_of(connection)):
            yield Holding("descriptor", descriptor, "safe")

    def note(self, sql: str) -> None:
        for statement in _statements(sql):
            for kind, pattern in _CHANGES:
                found = re.match(pattern, statement, re.S)
                if found and "on commit drop" not in statement:
                    self.add(kind, found[1])
            for function in re.findall(_LOCKING, statement):
                self.add(_LOCK, f"from {function}")
            self._undo(statement)

    def add(self, kind: str, name: str) -> None:
        frames = list(callers.outwards(sys._getframe()))
        if any(
            f"{callers.module_of(each)}.{each.f_code.co_name}" in _CONNECTING for each in frames
        ):
            return
        # Locks are counted, but a try that fails is never undone, so it counts once.
        is_counted = kind == _LOCK and "try" not in name
        if is_counted or not any(each[:2] == (kind, name) for each in self.changes):
            self.changes.append(Change(kind, name, _where(frames)))

    def _undo(self, statement: str) -> None:
        if statement.startswith("discard all"):
            self.changes.clear()
        if re.search(_UNLOCKING_ALL, statement):
            self._forget(_LOCK, "all")
        for _ in re.findall(_UNLOCKING, statement):
            if locks := [each for each in self.changes if each.kind == _LOCK]:
                self.changes.remove(locks[-1])
        for kind, pattern in _UNDOINGS:
            if found := re.match(pattern, statement):
                self._forget(kind, found[1])

    def _forget(self, kind: str, name: str) -> None:
        self.changes = [
            each
            for each in self.changes
            if each.kind != kind or name not in (each.name, "all", "*")
        ]


def watch(owner: Any, method: str, read: Callable[..., tuple[str, Callable[[], Session]]]) -> None:
    """`read` gets the method's arguments, and returns the statement and a way to its session."""
    original = getattr(owner, method)

    def look(arguments: Any, keywords: Any) -> None:
        try:
            sql, session = read(*arguments, **keywords)
            if _may_change(sql):
                session().note(sql)
        except Exception:
            return  # The library is about to refuse these arguments itself.

    def watched(*arguments: Any, **keywords: Any) -> Any:
        look(arguments, keywords)
        return original(*arguments, **keywords)

    async def watched_coroutine(*arguments: Any, **keywords: Any) -> Any:
        look(arguments, keywords)
        return await original(*arguments, **keywords)

    wrapper = watched_coroutine if iscoroutinefunction(original) else watched
    setattr(owner, method, wraps(original)(wrapper))


def is_in_memory(database: object) -> bool:
    """Whether an SQLite database of that name lasts only as long as its connections."""
    name = str(database or "")
    path, _, options = name.partition("?") if name.startswith("file:") else (name, "", "")
    if name.startswith("file:"):
        path = unquote(re.sub("^file:(//[^/]*)?", "", path))
    return "mode=memory" in options or "vfs=memdb" in options or not isfile(path)


def _where(frames: list[FrameType]) -> dict[str, Any]:
    where: dict[str, Any] = {"line": callers.library_and_line(frames)[1]}
    if request := origins.REQUEST.get(None):
        where |= {"method": request[1], "path": request[2].decode("latin-1")}
    for handler in origins.handlers:
        if handler.thread is current_thread() and (running := handler.running):
            where |= {
                "method": running[1].get("REQUEST_METHOD"),
                "path": running[1].get("REQUEST_URI"),
            }
    return where


def _descriptor_of(connection: Any) -> int | None:
    with suppress(Exception):  # Not every driver shows it.
        transport = getattr(connection, "_transport", None)
        return int((transport.get_extra_info("socket") if transport else connection).fileno())
    return None


def _may_change(sql: str) -> bool:
    if not _IS_PLAIN(sql):
        return True
    text = sql.lower()
    for sign in _SIGNS:  # noqa: SIM110 (every statement passes here, and `any` is slower)
        if sign in text:
            return True
    return False


def _statements(sql: str) -> list[str]:
    """In lower case, and without comments, long texts or the quotes around names."""

    def replace(part: re.Match[str]) -> str:
        if part[1]:
            return "\0"
        # A longer text may be a user's, and say anything.
        return part[0] if re.fullmatch(r"'[\w.]*'", part[0]) else " "

    text = re.sub('["`]', "", _PARTS.sub(replace, sql).lower())
    return [statement.strip() for statement in text.split("\0")]
