"""Notes where the app starts threads and processes, and opens sockets, pipes, temporary files and
SQLite databases.

Only the calls that make these are wrapped. An audit hook would slow many others down too.
"""

import _posixsubprocess
import os
import socket
import sys
from collections import deque
from collections.abc import Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import wraps
from itertools import islice
from threading import Thread, current_thread, get_ident
from types import FrameType
from typing import Any, NamedTuple, Protocol

from refork import callers
from refork.imports import when_imported
from refork.watched import Watched

_ATTRIBUTE = "_refork_origin"
_TRAIL = "_refork_trail"
_LONGEST_TRAIL = 10
_MANY_CHILDREN = 256
_MOST_PLACES = 1024

# The innermost files and lines that led to a call.
Trail = tuple[tuple[str, int], ...]


class Origin(NamedTuple):
    library: str | None = None
    line: str | None = None
    method: str | None = None
    path: str | None = None
    place: str | None = None
    advice: str | None = None


class Serving(Protocol):
    thread: Thread
    running: tuple[int, dict[str, Any]] | None


# Of an ASGI app: the id, method and raw path of the request that the running code serves.
REQUEST: ContextVar[tuple[int, str, bytes]] = ContextVar("refork_request")
# What to do about anything that the running code leaves behind.
ADVICE: ContextVar[str] = ContextVar("refork_advice")
# This worker's, which know the request that each thread runs.
handlers: Sequence[Serving] = ()
# The kernel lists a thread for a moment after Python has let it go.
recent_thread_ids: deque[int | None] = deque(maxlen=64)
# Of the threads that this process has started.
thread_places: set[str] = set()
# Of the last connections to SQLite, by their `id`.
database_trails: dict[int, Trail] = {}
# By number, with the inode, which tells whether the number has been used again since.
_descriptors: dict[int, tuple[int, Origin]] = {}
_children: dict[int, Origin] = {}


def watch() -> None:
    _watch_threads()
    _watch_sockets()
    for module, name in ((os, "fork"), (os, "posix_spawn"), (_posixsubprocess, "fork_exec")):
        Watched(module, name, _note_child)
    Watched(os, "pipe", _note_descriptors)
    when_imported("tempfile", _watch_temporary_files)
    when_imported("sqlite3.dbapi2", _watch_databases)


def forget_parents() -> None:
    """In a new process, which has none of its parent's threads and children."""
    global handlers  # noqa: PLW0603
    handlers = ()
    recent_thread_ids.clear()
    thread_places.clear()
    _children.clear()


def of_thread(thread: Thread) -> Origin:
    origin: Origin = vars(thread).get(_ATTRIBUTE) or Origin()
    return origin


def of_descriptors() -> dict[int, Origin]:
    found = {}
    for descriptor, (inode, origin) in _descriptors.copy().items():
        with suppress(OSError):
            if os.fstat(descriptor).st_ino == inode:
                found[descriptor] = origin
    return found


def of_children() -> dict[int, Origin]:
    for pid in list(_children):
        if not os.path.exists(f"/proc/{pid}"):
            _children.pop(pid, None)
    return _children.copy()


def trail_of(thread: Thread) -> Trail:
    trail: Trail = vars(thread).get(_TRAIL, ())
    return trail


def request() -> tuple[int, str, str] | None:
    """The id, method and path of the one that the running code serves."""
    if of_task := REQUEST.get(None):
        return of_task[0], of_task[1], of_task[2].decode("latin-1")
    thread = get_ident()
    for handler in handlers:
        if handler.thread.ident == thread and (running := handler.running):
            return (
                running[0],
                running[1].get("REQUEST_METHOD", ""),
                running[1].get("REQUEST_URI", ""),
            )
    return None


def origin_at(frame: FrameType) -> Origin:
    inherited = of_thread(current_thread())
    _, method, path = request() or (0, inherited.method, inherited.path)
    library, line = callers.library_and_line(callers.outwards(frame))
    return Origin(library, line or inherited.line, method, path, advice=ADVICE.get(None))


def trail_at(frame: FrameType) -> Trail:
    frames = islice(callers.outwards(frame), _LONGEST_TRAIL)
    return tuple((each.f_code.co_filename, each.f_lineno or 0) for each in frames)


def _is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith("<refork>/")


def _note_descriptors(descriptors: Iterable[int], frame: FrameType) -> None:
    if _is_ours(frame):
        return
    origin = origin_at(frame)
    for descriptor in descriptors:
        _descriptors[descriptor] = os.fstat(descriptor).st_ino, origin


def _note_child(pid: int, frame: FrameType) -> None:
    if pid and not _is_ours(frame):
        _children[pid] = origin_at(frame)
        if len(_children) % _MANY_CHILDREN == 0:
            of_children()


def _note_database(connection: object, frame: FrameType) -> None:
    database_trails[id(connection)] = trail_at(frame)
    if len(database_trails) > _MOST_PLACES:
        del database_trails[next(iter(database_trails))]


def _watch_threads() -> None:
    unwatched = Thread.start

    @wraps(unwatched)
    def start(self: Thread) -> None:
        with suppress(Exception):
            frame = callers.past_wrappers(sys._getframe(1), vars(Thread)["start"])
            place = f"{callers.position(frame)} {callers.task_of(self)}"
            vars(self)[_ATTRIBUTE] = origin_at(frame)._replace(place=place)
            vars(self)[_TRAIL] = trail_at(frame)
            if len(thread_places) < _MOST_PLACES:
                thread_places.add(place)
        unwatched(self)
        recent_thread_ids.append(self.native_id)

    Thread.start = start  # type: ignore[method-assign]


def _watch_sockets() -> None:
    unwatched = socket.socket.__init__

    @wraps(unwatched)
    def initialize(self: socket.socket, *arguments: Any, **keywords: Any) -> None:
        unwatched(self, *arguments, **keywords)
        with suppress(Exception):
            _note_descriptors([self.fileno()], sys._getframe(1))

    socket.socket.__init__ = initialize  # type: ignore[method-assign]


def _watch_databases(dbapi: Any) -> None:
    Watched(dbapi, "connect", _note_database)


def _watch_temporary_files(tempfile: Any) -> None:
    if hasattr(tempfile, "_mkstemp_inner"):
        Watched(tempfile, "_mkstemp_inner", lambda made, frame: _note_descriptors(made[:1], frame))
