"""The locks that other threads hold, which stay locked in a fork."""

import gc
import sys
import threading
from collections.abc import Iterator
from types import ModuleType
from typing import Any, NamedTuple

from refork import heap

_LOCK_TYPES = (type(threading.Lock()), type(threading.RLock()))


class Finding(NamedTuple):
    kind: str
    name: str
    place: str | None


def held() -> Iterator[Finding]:
    objects = heap.all_objects()
    # `threading` signals with locks that it keeps held: these guard nothing.
    signalling: set[int] = set()
    for instance in objects:
        if issubclass(type(instance), threading.Condition):
            signalling.update(map(id, getattr(instance, "_waiters", ())))
        elif issubclass(type(instance), threading.Thread):
            signalling.add(id(getattr(instance, "_tstate_lock", None)))
    locks = [each for each in objects if _is_held(each) and id(each) not in signalling]
    for lock in locks:
        yield Finding("mutex", *_describe(lock))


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
    # Python may no longer track an immortal module or class.
    modules = [each for each in list(sys.modules.values()) if type(each) is ModuleType]
    named = (value for module in modules for value in list(vars(module).values()))
    for owner in (*modules, *(each for each in named if issubclass(type(each), type)), *owners):
        for name, value in list(getattr(owner, "__dict__", {}).items()):
            if value is not lock:
                continue
            if isinstance(owner, ModuleType):
                return f"{owner.__name__}.{name}", getattr(owner, "__file__", None)
            cls = owner if isinstance(owner, type) else type(owner)
            module = sys.modules.get(cls.__module__)
            return f"{cls.__module__}.{cls.__qualname__}.{name}", getattr(module, "__file__", None)
    return f"an unnamed {type(lock).__name__}", None
