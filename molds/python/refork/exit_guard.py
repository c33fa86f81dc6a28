"""Keeps exit handlers from removing the files and ending the processes that others still use.

The calls are replaced by ones that seem to work. A handler that has kept the original, as with
`atexit.register(os.remove, path)`, is stopped by an audit hook, as though it had come too late.
"""

import errno
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from stat import S_ISDIR
from threading import get_ident
from traceback import walk_tb
from types import ModuleType
from typing import Any

from refork import callers, removing_commands
from refork.inheritance import Inheritance

_REMOVALS = ("os.remove", "os.rmdir", "shutil.rmtree")
_SIGNALS = {"os.kill": 1, "os.killpg": -1}


class _FileSparedError(FileNotFoundError):
    pass


class _ProcessSparedError(ProcessLookupError):
    pass


_SPARED = (_FileSparedError, _ProcessSparedError)


class ExitGuard:
    """Guards the thread that installs it, for the rest of the process's life."""

    def __init__(self, inheritance: Inheritance) -> None:
        self._inheritance = inheritance
        self._thread = get_ident()
        self._own_trees: tuple[str, ...] = ()
        # The signal that each spared process seems to have died of.
        self._signalled: dict[int, int] = {}

    def install(self) -> None:
        sys.addaudithook(self._audit)
        calls: list[Any] = [os.remove, os.unlink, os.rmdir, os.kill, os.killpg]
        if shutil := sys.modules.get("shutil"):
            calls.append(shutil.rmtree)
        _replace_everywhere({call: _seeming_to_work(call) for call in calls})
        removing_commands.watch(self._spare)
        self._hide_spared_children()
        _hide_spared_errors()

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        if event in _REMOVALS and get_ident() == self._thread:
            self._before_removal(event, *arguments)
        elif event in _SIGNALS and get_ident() == self._thread:
            self._before_signal(_SIGNALS[event] * arguments[0], arguments[1])

    def _spare(self, path: str, is_tree: bool) -> bool:
        event = "shutil.rmtree" if is_tree and os.path.isdir(path) else "os.remove"
        try:
            self._audit(event, (path,))
        except _FileSparedError:
            return True
        return False

    def _before_removal(self, event: str, target: Any, directory: int | None = None) -> None:
        try:
            path = _absolute(target, directory)
            is_directory = S_ISDIR(os.lstat(path).st_mode)
        except (OSError, TypeError, ValueError):
            return  # The call fails by itself.
        if is_directory == (event == "os.remove") or path.startswith(self._own_trees):
            return
        if self._inheritance.has_file(path):
            self._inheritance.remove_later(path, tree=event == "shutil.rmtree")
            raise _FileSparedError(errno.ENOENT, os.strerror(errno.ENOENT), target)
        if event == "shutil.rmtree":
            self._own_trees += (os.path.join(path, ""),)

    def _before_signal(self, pid: int, signal: int) -> None:
        if not signal:
            if pid in self._signalled:
                raise ProcessLookupError(errno.ESRCH, os.strerror(errno.ESRCH))
        elif abs(pid) not in (0, os.getpid()) and self._inheritance.has_process(pid):
            self._inheritance.kill_later(pid, signal)
            self._signalled[pid] = self._signalled[abs(pid)] = signal
            raise _ProcessSparedError(errno.ESRCH, os.strerror(errno.ESRCH))

    def _hide_spared_children(self) -> None:
        """A handler that ends a child goes on to wait for it."""
        unguarded = os.waitpid

        def waitpid(pid: int, options: int, /) -> tuple[int, int]:
            if pid in self._signalled:
                return abs(pid), self._signalled[pid]
            return unguarded(pid, options)

        os.waitpid = waitpid
        # With this, `Popen.wait` would watch the process itself.
        if subprocess := sys.modules.get("subprocess"):
            vars(subprocess)["_CAN_USE_PIDFD_OPEN"] = False


def _absolute(target: Any, directory: int | None) -> str:
    """With the links on the way followed, and the last part as it is."""
    path = os.fsdecode(target).rstrip("/")
    if directory is not None and directory >= 0:
        path = os.path.join(f"/proc/self/fd/{directory}", path)
    parent, name = os.path.split(path)
    if not name:
        raise ValueError(target)
    return os.path.normpath(os.path.join(os.path.realpath(parent), name))


def _seeming_to_work(call: Callable[..., None]) -> Callable[..., None]:
    def guarded(*arguments: Any, **keywords: Any) -> None:
        with suppress(*_SPARED):
            call(*arguments, **keywords)

    vars(guarded).update(getattr(call, "__dict__", {}))
    for supported in (os.supports_dir_fd, os.supports_follow_symlinks):
        if call in supported:
            supported.add(guarded)
    return guarded


def _replace_everywhere(replacements: dict[Any, Callable[..., None]]) -> None:
    """Also in the modules that say `from os import remove`."""
    by_name = [(call.__name__, call, guarded) for call, guarded in replacements.items()]
    for module in list(sys.modules.values()):
        if type(module) is ModuleType:
            names = vars(module)
            for name, call, guarded in by_name:
                if names.get(name) is call:
                    names[name] = guarded
    # Python 3.10's pathlib keeps the calls in an object.
    if accessor := getattr(sys.modules["pathlib"], "_normal_accessor", None):
        accessor.unlink, accessor.rmdir = os.unlink, os.rmdir


def _cut_nothing_short(error: BaseException) -> bool:
    """Whether the call that was stopped was the whole of its handler."""
    modules = {callers.module_of(frame) for frame, _ in walk_tb(error.__traceback__)}
    return isinstance(error, _SPARED) and modules <= {
        __name__,
        "refork.state.paths",
        "shutil",
        "weakref",
    }


def _hide_spared_errors() -> None:
    unraisable, uncaught = sys.unraisablehook, sys.excepthook

    def unraisablehook(event: Any) -> None:
        if not _cut_nothing_short(event.exc_value):
            unraisable(event)

    def excepthook(kind: type[BaseException], error: BaseException, traceback: Any) -> None:
        if not _cut_nothing_short(error):
            uncaught(kind, error, traceback)

    # `atexit` reports to the first, and `weakref.finalize` to the second.
    sys.unraisablehook, sys.excepthook = unraisablehook, excepthook
