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
    """Under another allocator, glibc's functions describe a heap that is not in use."""
    try:
        import ctypes

        used, own = (ctypes.CDLL(library).malloc for library in (None, "libc.so.6"))
    except (AttributeError, ImportError, OSError):
        return False
    return ctypes.cast(used, ctypes.c_void_p).value == ctypes.cast(own, ctypes.c_void_p).value
