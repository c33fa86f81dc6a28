"""What the app's objects take, read after a collection.

Unlike the resident size, it shows a leak at the request that made it.
"""

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

from refork import native

# Python tells only how many small blocks it has.
_USUAL_BLOCK = 64
# In `struct mallinfo2`: `hblkhd` and `uordblks`.
_FIELDS, _MAPPED, _IN_HEAP = 10, 4, 7


@cache
def _mallinfo() -> Callable[[], Any] | None:
    if not native.has_glibc_malloc():
        return None
    import ctypes

    class Info(ctypes.Structure):
        _fields_ = (("sizes", ctypes.c_size_t * _FIELDS),)

    function: Any = getattr(ctypes.CDLL(None), "mallinfo2", None)
    if function:
        function.restype = Info
    return function or None


def size() -> int | None:
    if not (mallinfo := _mallinfo()):
        return None
    sizes = mallinfo().sizes
    return int(sizes[_MAPPED] + sizes[_IN_HEAP]) + sys.getallocatedblocks() * _USUAL_BLOCK


def known_size() -> int:
    """Under another allocator than glibc's, that of the small objects alone."""
    return size() or sys.getallocatedblocks() * _USUAL_BLOCK
