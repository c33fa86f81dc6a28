"""What a fork would lose: the other threads, and the locks that they hold."""

import gc
import sys
import threading
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from traceback import walk_stack
from types import FrameType, ModuleType
from typing import Any, NamedTuple

from refork import heap

_EXECUTORS = "concurrent.futures.thread"
_LOCK_TYPES = (type(threading.Lock()), type(threading.RLock()))


class Finding(NamedTuple):
    kind: str
    name: str
    place: str | None


def python_thread_ids() -> set[int | None]:
    # Older Pythons leave the main thread's `native_id` as it was before a fork.
    return {threading.get_native_id(), *(thread.native_id for thread in threading.enumerate())}


def threads(earlier_ids: set[int | None]) -> Iterator[Finding]:
    """`earlier_ids` are Python threads, which the kernel lists for a moment after their `join`."""
    frames = sys._current_frames()
    for thread in threading.enumerate():
        frame = frames.get(thread.ident or 0)
        if frame and thread is not threading.current_thread() and not _is_idle_executor(frame):
            yield Finding("thread", thread.name, _entry_point(frame))
    not_native = earlier_ids | python_thread_ids()
    for task in Path("/proc/self/task").iterdir():
        if int(task.name) not in not_native:
            with suppress(OSError):
                name = (task / "comm").read_text(errors="replace").strip()
                yield Finding("thread", name, "native code")


def held_locks() -> Iterator[Finding]:
    objects = heap.all_objects()
    # `threading` signals with locks that it keeps held: these guard nothing.
    signalling: set[int] = set()
    for instance in objects:
        if issubclass(type(instance), threading.Condition):
            signalling.update(map(id, getattr(instance, "_waiters", ())))
        elif issubclass(type(instance), threading.Thread):
            signalling.add(id(getattr(instance, "_tstate_lock", None)))
    held = [each for each in objects if _is_held(each) and id(each) not in signalling]
    for lock in held:
        yield Finding("mutex", *_describe(lock))


def _is_idle_executor(innermost: FrameType) -> bool:
    """Nothing is lost with such a thread, since `libraries.renew` lets the child start another."""
    module, function = innermost.f_globals.get("__name__"), innermost.f_code.co_name
    return (module, function) == (_EXECUTORS, "_worker")


def _entry_point(innermost: FrameType) -> str | None:
    for frame, _ in reversed(list(walk_stack(innermost))):
        if frame.f_globals.get("__name__") not in ("threading", _EXECUTORS):
            code = frame.f_code
            return f"{code.co_filename}:{code.co_firstlineno} in {code.co_name}"
    return None


def _is_held(lock: Any) -> bool:
    if not issubclass(type(lock), _LOCK_TYPES) or not repr(lock).startswith("<locked"):
        return False
    # The forking thread lives on in the child, and so may release its own RLock.
    return not (hasattr(lock, "_is_owned") and lock._is_owned())


def _describe(lock: object) -> tuple[str, str | None]:
    """Name a lock after the global or the attribute that holds it."""
    referrers = gc.get_referrers(lock)
    # An attribute is held by its owner, or by its owner's `__dict__`.
    dicts = [referrer for referrer in referrers if type(referrer) is dict]
    owners = [*referrers, *(gc.get_referrers(*dicts) if dicts else ())]
    for owner in sorted(owners, key=lambda each: type(each) is not ModuleType):
        for name, value in list(getattr(owner, "__dict__", {}).items()):
            if value is not lock:
                continue
            if isinstance(owner, ModuleType):
                return f"{owner.__name__}.{name}", getattr(owner, "__file__", None)
            cls = owner if isinstance(owner, type) else type(owner)
            module = sys.modules.get(cls.__module__)
            return f"{cls.__module__}.{cls.__qualname__}.{name}", getattr(module, "__file__", None)
    return f"an unnamed {type(lock).__name__}", None
