"""Fills the small holes in glibc's heap, so that workers allocate on a few pages of their own."""

from array import array
from pathlib import Path
from typing import Any

from refork import native

# Blocks of this size and more span whole pages, which cost no more than fresh ones.
_LARGE = 8192
# Falling, so that few blocks fill a hole. Each uses a glibc size class in full.
_SIZES = (4088, 2040, *range(1016, 23, -16))
# What `malloc_trim` leaves at the top of the heap, at most.
_TOP = 8192
# Of one size. It bounds the time; the heap's own extent bounds the memory.
_MAX_BLOCKS = 1 << 20

_fillers = array("Q")


def is_possible() -> bool:
    return native.has_glibc_malloc()


def trim() -> None:
    """Gives the heap's free pages back to the kernel."""
    _glibc("malloc_trim", "int")(0)


def reopen() -> None:
    """Gives back what the last mold took, so that holes can merge and none are lost for good."""
    _release(_fillers)


def fill() -> None:
    trim()
    heap, large = range(_heap_start(), _glibc("sbrk", "size_t")(0) - _TOP), array("Q")
    _take(_LARGE - 8, heap, large)
    for size in _SIZES:
        _take(size, heap, _fillers)
    _release(large)
    trim()


def _take(size: int, heap: range, taken: "array[int]") -> None:
    """Allocates until malloc has no hole of that size, and turns to the top or to a mapping."""
    malloc = _glibc("malloc", "size_t")
    for _ in range(_MAX_BLOCKS):
        address = malloc(size)
        if address not in heap:
            # A small block would stay in malloc's cache, and the heap's top would rise for good.
            _glibc("free", "int")(_glibc("realloc", "size_t", 2)(address, _LARGE))
            return
        taken.append(address)


def _release(taken: "array[int]") -> None:
    free = _glibc("free", "int")
    for address in taken:
        free(address)
    del taken[:]


def _heap_start() -> int:
    """The field `start_brk`."""
    return int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[44])


def _glibc(name: str, result: str, arguments: int = 1) -> Any:
    return native.function(name, result, *["size_t"] * arguments)
