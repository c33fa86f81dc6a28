"""Reads a stack: which library is at work, and which line of the app called it."""

import os
from collections.abc import Iterable, Iterator
from functools import partial
from inspect import unwrap
from threading import Thread, Timer
from types import FrameType
from typing import Any

_APP_DIRECTORY = os.path.join(os.getcwd(), "")
_STANDARD_LIBRARY = os.path.join(os.path.dirname(os.__file__), "")


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def position(frame: FrameType) -> str:
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def is_standard(path: str) -> bool:
    return path.startswith(_STANDARD_LIBRARY) and "-packages/" not in path


def is_apps(path: str) -> bool:
    is_installed = "-packages/" in path or path.startswith(_STANDARD_LIBRARY)
    return not is_installed and (path.startswith(_APP_DIRECTORY) or not path.startswith("/"))


def library_and_line(frames: Iterable[FrameType]) -> tuple[str | None, str | None]:
    """`frames` go outwards. A package of the standard library is named only if no other is."""
    library = standard = None
    for frame in frames:
        path = frame.f_code.co_filename
        if path.startswith("<"):
            continue
        if is_standard(path):
            standard = module_of(frame).rpartition(".")[0] or standard
            continue
        if is_apps(path):
            return library or standard, position(frame)
        library = library or module_of(frame).partition(".")[0]
    return library or standard, None


def past_wrappers(innermost: FrameType, function: Any) -> FrameType:
    """The frame that called `function`, which libraries such as Sentry may have wrapped."""
    codes = []
    while function is not None:
        # wrapt keeps its wrapper apart, and shows the code of what it wraps.
        codes.append(getattr(getattr(function, "_self_wrapper", function), "__code__", None))
        function = getattr(function, "__wrapped__", None)
    return next((frame for frame in outwards(innermost) if frame.f_code not in codes), innermost)


def task_of(thread: Thread) -> str:
    """What a thread is about to run. Wrappers replace its `run`, and leave its target alone."""
    target = thread.function if isinstance(thread, Timer) else vars(thread).get("_target")
    task: Any = unwrap(type(thread).run if target is None else target)
    while isinstance(task, partial):
        task = unwrap(task.func)
    named = task if hasattr(task, "__qualname__") else type(task)
    return f"{getattr(named, '__module__', None) or 'builtins'}.{named.__qualname__}"
