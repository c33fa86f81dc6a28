"""Makes an object immortal (PEP 683), after which Python no longer writes its reference count."""

import gc
import sys
from functools import cache
from importlib import import_module
from weakref import ref

from refork.sharing import build

# The first 8 bytes of an immortal object. From 3.14 on, the top two are flags.
_HAS_FLAGS = sys.version_info >= (3, 14)
_IMMORTAL = (3 << 30) | (1 << 48) if _HAS_FLAGS else (1 << 32) - 1
_KEPT_BITS = 0xFFFF << 48 if _HAS_FLAGS else 0
LEAST_IMMORTAL_COUNT = 1 << 31


class _Probe:
    loop: object


def can_immortalize() -> bool:
    """Tries it on an object of its own, which is first read, and written only if that fits."""
    if sys.version_info < (3, 12) or not build.is_usual():
        return False
    try:
        words = _memory()
    except (ImportError, OverflowError, ValueError):
        return False
    probe = [_Probe()]
    held, at = ref(probe[0]), id(probe) >> 3
    counted, uses = words[at], [probe] * 100
    if (words[at] - counted, words[at + 1]) != (len(uses), id(list)):
        return False
    probe[0].loop = probe
    immortalize(probe)
    marked = words[at]
    uses += [probe] * 100
    is_constant = words[at] == marked
    del probe, uses
    gc.collect()
    # From 3.14 on, a variable that held it before still counts down once, which is allowed for.
    return is_constant and (kept := held()) is not None and is_immortal(kept.loop)


def is_immortal(target: object) -> bool:
    return sys.getrefcount(target) >= LEAST_IMMORTAL_COUNT


def immortalize(target: object) -> None:
    if sys.getrefcount(target) < LEAST_IMMORTAL_COUNT:
        words, at = _memory(), id(target) >> 3
        words[at] = words[at] & _KEPT_BITS | _IMMORTAL


@cache
def _memory() -> memoryview:
    """The whole address space, as words."""
    everything = (import_module("ctypes").c_char * (1 << 57)).from_address(0)
    return memoryview(everything).cast("B").cast("Q")
