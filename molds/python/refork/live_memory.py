"""What the app's objects take, read after a collection.

Unlike the resident size, it shows a leak at the request that made it.
"""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

# Python tells only how many small blocks it has.
_USUAL_BLOCK = 64
# In `struct mallinfo2`: `hblkhd` and `uordblks`.
_FIELDS, _MAPPED, _IN_HEAP = 10, 4, 7


@cache
def _mallinfo() -> Callable[[], Any] | None:
    """None under another allocator, where glibc's function describes a heap that is not in use."""
    try:
        import ctypes  # Python can be built without it.

        glibc = ctypes.CDLL("libc.so.6")
        used, own = (
            ctypes.cast(each.malloc, ctypes.c_void_p) for each in (ctypes.CDLL(None), glibc)
        )
        function = glibc.mallinfo2
    except (AttributeError, ImportError, OSError):
        return None

    class Info(ctypes.Structure):
        _fields_ = (("sizes", ctypes.c_size_t * _FIELDS),)

    function.restype = Info
    return function if used.value == own.value else None


def size() -> int | None:
    if not (mallinfo := _mallinfo()):
        return None
    sizes = mallinfo().sizes
    return int(sizes[_MAPPED] + sizes[_IN_HEAP]) + sys.getallocatedblocks() * _USUAL_BLOCK
