"""Notes where the app starts threads and processes, and opens sockets, pipes and temporary files.

Only the calls that make these are wrapped. An audit hook would slow many others down too.
"""

import _posixsubprocess
import os
import socket
import sys
from collections import deque
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import update_wrapper, wraps
from threading import Thread, current_thread
from types import FrameType
from typing import Any, NamedTuple, Protocol

from refork import callers
from refork.imports import when_imported

_ATTRIBUTE = "_refork_origin"
_MANY_CHILDREN = 256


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
# By number, with the inode, which tells whether the number has been used again since.
_descriptors: dict[int, tuple[int, Origin]] = {}
_children: dict[int, Origin] = {}


def watch() -> None:
    _watch_threads()
    _watch_sockets()
    for module, name in ((os, "fork"), (os, "posix_spawn"), (_posixsubprocess, "fork_exec")):
        _Watched.install(module, name, _note_child)
    _Watched.install(os, "pipe", _note_descriptors)
    when_imported("tempfile", _watch_temporary_files)


def forget_parents() -> None:
    """In a new process, which has none of its parent's threads and children."""
    global handlers  # noqa: PLW0603
    handlers = ()
    recent_thread_ids.clear()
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


def _origin(frame: FrameType) -> Origin:
    thread = current_thread()
    inherited = of_thread(thread)
    method, path = inherited.method, inherited.path
    for handler in handlers:
        if handler.thread is thread and (running := handler.running):
            method, path = running[1].get("REQUEST_METHOD"), running[1].get("REQUEST_URI")
    if request := REQUEST.get(None):
        method, path = request[1], request[2].decode("latin-1")
    library, line = callers.library_and_line(callers.outwards(frame))
    return Origin(library, line or inherited.line, method, path, advice=ADVICE.get(None))


def _is_ours(frame: FrameType) -> bool:
    return frame.f_code.co_filename.startswith("<refork>/")


def _note_descriptors(descriptors: Iterable[int], frame: FrameType) -> None:
    origin = _origin(frame)
    for descriptor in descriptors:
        _descriptors[descriptor] = os.fstat(descriptor).st_ino, origin


def _note_child(pid: int, frame: FrameType) -> None:
    if pid:
        _children[pid] = _origin(frame)
        if len(_children) % _MANY_CHILDREN == 0:
            of_children()


def _watch_threads() -> None:
    unwatched = Thread.start

    @wraps(unwatched)
    def start(self: Thread) -> None:
        with suppress(Exception):
            frame = callers.past_wrappers(sys._getframe(1), vars(Thread)["start"])
            place = f"{callers.position(frame)} {callers.task_of(self)}"
            vars(self)[_ATTRIBUTE] = _origin(frame)._replace(place=place)
        unwatched(self)
        recent_thread_ids.append(self.native_id)

    Thread.start = start  # type: ignore[method-assign]


def _watch_sockets() -> None:
    unwatched = socket.socket.__init__

    @wraps(unwatched)
    def initialize(self: socket.socket, *arguments: Any, **keywords: Any) -> None:
        unwatched(self, *arguments, **keywords)
        with suppress(Exception):
            if not _is_ours(frame := sys._getframe(1)):
                _note_descriptors([self.fileno()], frame)

    socket.socket.__init__ = initialize  # type: ignore[method-assign]


def _watch_temporary_files(tempfile: Any) -> None:
    if hasattr(tempfile, "_mkstemp_inner"):
        _Watched.install(
            tempfile, "_mkstemp_inner", lambda made, frame: _note_descriptors(made[:1], frame)
        )


class _Watched:
    """Stands in for a built-in function. Unlike a Python function, it never becomes a method."""

    def __init__(self, function: Any, note: Callable[[Any, FrameType], None]) -> None:
        self._function = function
        self._note = note
        update_wrapper(self, function)

    @classmethod
    def install(cls, module: object, name: str, note: Callable[[Any, FrameType], None]) -> None:
        setattr(module, name, cls(getattr(module, name), note))

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        result = self._function(*arguments, **keywords)
        with suppress(Exception):
            if not _is_ours(frame := sys._getframe(1)):
                self._note(result, frame)
        return result
