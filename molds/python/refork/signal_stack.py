"""Gives signal handlers a stack with room.

Once faulthandler has set its small alternate stack, all of Python's handlers run on that. On a CPU
with wide registers, a few signals that come at once overflow it, and the kernel kills the process.
"""

from contextlib import suppress
from functools import cache
from importlib import import_module

_SIZE = 1 << 20


@cache
def widen() -> None:
    """For the calling thread and its forks. Pages that are never touched cost nothing."""
    with suppress(AttributeError, ImportError, OSError):
        ctypes = import_module("ctypes")
        libc = ctypes.CDLL(None)
        libc.malloc.restype = ctypes.c_size_t
        # Never freed, since a signal can come until the very end.
        if stack := libc.malloc(_SIZE):
            libc.sigaltstack((ctypes.c_size_t * 3)(stack, 0, _SIZE), None)
