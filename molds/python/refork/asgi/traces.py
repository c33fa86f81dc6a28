"""Watches a lifespan's start-up for what must be done anew in every worker.

That is whatever reaches outside the process, and an id that is meant for this process alone. The
calls are wrapped only meanwhile, so no request pays for it.
"""

import asyncio
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial, update_wrapper
from pathlib import Path
from resource import RUSAGE_SELF, getrusage
from types import FrameType, MethodType
from typing import Any

from refork import callers, live_memory, sockets

Call = partial[Any]

_CHANGING = {
    "os": "mkdir rmdir remove unlink rename replace link symlink utime truncate mkfifo kill "
    "system fork posix_spawn",
    "fcntl": "flock lockf",
    "_posixsubprocess": "fork_exec",
    "subprocess": "_fork_exec",
    "socket.socket": "bind connect connect_ex send sendall sendto sendmsg",
}
_OPENING = {"builtins": "open", "io": "open", "os": "open"}
_NAMING = {"os": "getpid urandom", "random": "_urandom"}
# These open, use and close a connection in native code, which shows only in that it waits.
_NATIVE_CLIENTS = (
    *("psycopg", "psycopg2", "MySQLdb", "mariadb", "_mysql_connector", "pyodbc", "oracledb"),
    *("grpc", "pycurl", "confluent_kafka", "pylibmc", "ldap", "zmq"),
)
# The bytes with which a thread wakes uvloop.
_WAKE_UP = 8
_WRITING = os.O_WRONLY | os.O_RDWR | os.O_CREAT


class Traces:
    def __init__(self) -> None:
        self.reached_out = False
        # Also in vain, as for a directory that another worker has made.
        self.tried_to_reach_out = False
        self.made_an_id = False
        # The memory of the modules that it has loaded, which no later start-up loads again.
        self.imported_bytes = 0
        self._is_watching = self._is_importing = False
        self._excused = 0
        self._counts = _Counts()

    @contextmanager
    def watching(self) -> Iterator[None]:
        with ExitStack() as undo:
            for table, note in (
                (_CHANGING, self._change),
                (_OPENING, self._open),
                (_NAMING, self._name),
            ):
                for owner, names in table.items():
                    for name in names.split():
                        _wrap(undo, _find(owner), name, note)
            # Neither a log line nor the cache of an import is undone by a shutdown.
            for stream in (sys.__stdout__, sys.__stderr__):
                buffer = getattr(stream, "buffer", None)
                _wrap(undo, getattr(buffer, "raw", buffer), "write", self._excuse)
            loader = _find("importlib._bootstrap_external.SourceFileLoader")
            _wrap(undo, loader, "set_data", self._excuse)
            _wrap(undo, _find("importlib._bootstrap"), "_find_and_load_unlocked", self._import)
            _wrap(undo, _find("logging.StreamHandler"), "emit", self._excuse)
            _wrap(undo, _find("asyncpg.pool.Pool"), "_async__init__", self._fill_pool)
            self._is_watching, self._counts = True, _Counts()
            try:
                yield
            finally:
                self._take_stock()
                self._is_watching = False

    def _take_stock(self) -> None:
        """What native code has done shows only in the kernel's counts."""
        before, self._counts = self._counts, _Counts()
        size, calls = self._counts.written - before.written, self._counts.writes - before.writes
        self._note(size != calls * _WAKE_UP or bool(self._counts.sockets - before.sockets))
        has_waited = self._counts.waits > before.waits and not self._excused
        may_have_asked = has_waited and any(name in sys.modules for name in _NATIVE_CLIENTS)
        self.reached_out |= may_have_asked or not self._counts.is_known

    def _note(self, has_reached_out: bool) -> None:
        if has_reached_out and self._is_watching and not self._excused:
            self.reached_out = self.tried_to_reach_out = True

    def _change(self, call: Call) -> Any:
        self.tried_to_reach_out |= self._is_watching and not self._excused
        try:
            result = call()
        except BlockingIOError:  # A connection is under way, or another worker has the lock.
            self._note(True)
            raise
        self._note(True)
        return result

    def _open(self, call: Call) -> Any:
        arguments, keywords = call.args, call.keywords
        how = arguments[1] if len(arguments) > 1 else keywords.get("mode", keywords.get("flags"))
        writes = how & _WRITING if isinstance(how, int) else set(how or "") & set("wax+")
        return self._change(call) if writes else call()

    def _name(self, call: Call) -> Any:
        """Libraries ask too, to notice a fork or to seed a generator."""
        if self._is_watching and not self.made_an_id:
            self.made_an_id = _is_asked_by_app(sys._getframe(1))
        return call()

    def _import(self, call: Call) -> Any:
        if self._is_importing:
            return call()
        self._is_importing, before = True, live_memory.known_size()
        try:
            return call()
        finally:
            self._is_importing = False
            self.imported_bytes += live_memory.known_size() - before

    @contextmanager
    def _looking_away(self) -> Iterator[None]:
        self._take_stock()
        self._excused += 1
        try:
            yield
        finally:
            self._take_stock()
            self._excused -= 1

    def _excuse(self, call: Call) -> Any:
        if not self._is_watching:
            return call()
        with self._looking_away():
            return call()

    async def _fill_pool(self, call: Call) -> Any:
        """A pool's first connections are idle ones, which its adapter closes."""
        if not self._is_watching or len(asyncio.all_tasks()) > 1:
            return await call()
        with self._looking_away():
            return await call()


class _Counts:
    def __init__(self) -> None:
        self.sockets = {connection.inode for connection in sockets.connections()}
        self.waits = getrusage(RUSAGE_SELF).ru_nvcsw
        self.is_known, self.written, self.writes = False, 0, 0
        with suppress(OSError):
            words = Path("/proc/self/io").read_text().split()
            self.written = int(words[words.index("wchar:") + 1])
            self.writes = int(words[words.index("syscw:") + 1])
            self.is_known = True


class _Wrapped:
    """Becomes a method only where it stands in for one."""

    def __init__(self, function: Any, note: Callable[[Call], Any]) -> None:
        update_wrapper(self, function)
        self._function = function
        self._note = note

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        caller = sys._getframe(1).f_code
        # refork reports to the monitor, and a thread wakes the loop.
        if caller.co_filename.startswith("<refork>/") or caller.co_name == "_write_to_self":
            return self._function(*arguments, **keywords)
        return self._note(partial(self._function, *arguments, **keywords))

    def __get__(self, instance: object, _owner: object = None) -> Any:
        is_method = instance is not None and hasattr(self._function, "__get__")
        return MethodType(self, instance) if is_method else self


def _wrap(undo: ExitStack, owner: Any, name: str, note: Callable[[Call], Any]) -> None:
    if not callable(function := getattr(owner, name, None)):
        return
    was_own, wrapped = name in vars(owner), _Wrapped(function, note)
    setattr(owner, name, wrapped)
    # shutil and others look here for what a function can do.
    for abilities in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if any(each is function for each in abilities):
            abilities.add(wrapped)

    @undo.callback
    def unwrap() -> None:
        if vars(owner).get(name) is not wrapped:
            return  # The app has wrapped it in turn.
        if was_own:
            setattr(owner, name, function)
        else:
            delattr(owner, name)


def _find(path: str) -> Any:
    """A module that is loaded, or a class in one."""
    module, _, name = path.rpartition(".")
    return sys.modules.get(path) or getattr(sys.modules.get(module), name, None)


def _is_asked_by_app(innermost: FrameType) -> bool:
    for frame in callers.outwards(innermost):
        is_ours = frame.f_code.co_filename.startswith("<refork>/")
        if not is_ours and callers.module_of(frame) not in ("uuid", "secrets", "random"):
            return callers.library_and_line([frame])[1] is not None
    return False
