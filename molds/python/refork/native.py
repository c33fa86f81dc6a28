"""The C library's functions, for a Python that has ctypes."""

from collections.abc import Callable
from functools import cache
from typing import Any


@cache
def function(name: str, result: str, *arguments: str) -> Callable[..., Any] | None:
    """The types are named as in ctypes, less the `c_`. None if there is no such function."""
    try:
        import ctypes  # Python can be built without it.

        found = ctypes.CDLL(None)[name]
    except (AttributeError, ImportError, OSError):
        return None
    found.restype = getattr(ctypes, f"c_{result}")
    found.argtypes = [getattr(ctypes, f"c_{each}") for each in arguments]
    return found


@cache
def has_glibc_malloc() -> bool:
    """Under another allocator, glibc's functions describe a heap that is not in use. The address
    of `malloc` does not tell, since a Python that is linked as Debian's is has a stub of it."""
    try:
        import ctypes

        class Info(ctypes.Structure):
            _fields_ = (("heap_bytes", ctypes.c_int), ("others", ctypes.c_int * 9))

        mallinfo = ctypes.CDLL("libc.so.6").mallinfo
    except (AttributeError, ImportError, OSError):
        return False
    mallinfo.restype = Info
    return bool(mallinfo().heap_bytes)
