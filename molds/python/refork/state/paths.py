"""The temporary files and directories that requests have made. A fork has the same names."""

import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import PurePath
from time import time
from types import FrameType
from typing import Any, NamedTuple

from refork import callers, origins
from refork.imports import when_imported
from refork.inheritance import Inheritance
from refork.origins import Origin
from refork.state.variables import Fact, Variable, is_a
from refork.watched import StandIn, Watched

_MOST = 512
_MOST_ENTRIES = 256


class _Made(NamedTuple):
    time: float
    request: int
    origin: Origin


_made: dict[str, _Made] = {}
_notes = 0
# By the line that makes them: the first request to do so, or None once there has been a second.
_makers: dict[str | None, int | None] = {}
# Those that other processes have too, each with whether one of the app's variables holds it.
_shared: dict[str, bool] = {}
_about_to_share: dict[str, bool] = {}


def watch(inheritance: Inheritance) -> None:
    for name in ("remove", "unlink", "rmdir"):
        _Removal(os, name, inheritance)
    when_imported("shutil", lambda shutil: _watch_shutil(shutil, inheritance))
    when_imported("tempfile", _watch_tempfile)


def _watch_shutil(shutil: Any, inheritance: Inheritance) -> None:
    if hasattr(shutil, "rmtree"):
        _Removal(shutil, "rmtree", inheritance)


def _watch_tempfile(tempfile: Any) -> None:
    if hasattr(tempfile, "_mkstemp_inner"):
        Watched(tempfile, "_mkstemp_inner", lambda made, frame: _note(made[1], frame))
        for name in ("mkdtemp", "mktemp"):
            Watched(tempfile, name, _note)


def _note(path: str | bytes, frame: FrameType) -> None:
    global _notes  # noqa: PLW0603
    if not (request := origins.request()):
        return
    _notes += 1
    if _notes % _MOST == 0:
        _forget_removed(_made)
    if len(_made) < 2 * _MOST:
        origin = origins.origin_at(frame)
        _made[os.path.abspath(os.fsdecode(path))] = _Made(time(), request[0], origin)
        if _makers.setdefault(origin.line, request[0]) != request[0]:
            _makers[origin.line] = None


def _forget_removed(paths: dict[str, Any]) -> None:
    for path in list(paths):
        if not os.path.lexists(path):
            paths.pop(path, None)


def facts(found: list[Variable]) -> Iterator[Fact]:
    _forget_removed(_made)
    texts = [
        it.value for it in found if _made and (type(it.value) is str or is_a(it.value, PurePath))
    ]
    held = set(map(str, texts))
    _about_to_share.clear()
    for path, made in list(_made.items()):
        _about_to_share[path] = path in held
        written, now = _last_write(path), time()
        fact = {**made.origin._asdict(), "kind": "path", "id": path}
        fact["signs"] = "usual" if _makers.get(made.origin.line) is None else None
        yield {**fact, "made": _millis(now - made.time), "written": _millis(now - written)}


def _millis(seconds: float) -> int:
    return max(round(seconds * 1000), 0)


def _last_write(path: str) -> float:
    newest = 0.0
    inner = (
        os.path.join(folder, name) for folder, _, names in os.walk(path) for name in [".", *names]
    )
    for each in (path, *islice(inner, _MOST_ENTRIES)):
        with suppress(OSError):
            newest = max(newest, os.lstat(each).st_mtime)
    return newest


def share() -> None:
    """A worker is about to fork."""
    if _about_to_share:
        _forget_removed(_shared)
        _shared.update(islice(_about_to_share.items(), max(2 * _MOST - len(_shared), 0)))
        _about_to_share.clear()


def forget_parents() -> None:
    _made.clear()


class _Removal(StandIn):
    """Puts off the removal of a path that other processes have in memory, until they have gone."""

    def __init__(self, module: Any, name: str, inheritance: Inheritance) -> None:
        super().__init__(module, name)
        self._inheritance = inheritance
        self._is_of_tree = name == "rmtree"
        if self.function in os.supports_dir_fd:
            os.supports_dir_fd.add(self)

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        if _shared and arguments and (path := _in_others_memory(arguments[0])):
            with suppress(OSError):
                return self._inheritance.remove_later(path, tree=self._is_of_tree)
        return self.function(*arguments, **keywords)


def _in_others_memory(target: Any) -> str | None:
    """Any other may be a job that waits for whichever worker comes, and must really go."""
    if (
        not isinstance(target, str | bytes | PurePath)
        or (path := os.fsdecode(target)) not in _shared
    ):
        return None
    frames = callers.outwards(sys._getframe(1))
    is_finalizer = any(
        it.f_code.co_name == "__del__" or callers.module_of(it) == "weakref" for it in frames
    )
    return path if _shared[path] or is_finalizer else None
