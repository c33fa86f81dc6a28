"""Fills the small holes in glibc's heap, so that workers allocate on a few pages of their own."""

from array import array
from itertools import islice
from operator import mul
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
# Later molds fill no more than the most that one of these did. Otherwise each generation's few
# survivors would take new pages, and the mold would grow.
_FIRST_MOLDS = 8

_fillers = array("Q")
# The bytes that each mold has kept, since the holes were last reopened.
_kept: list[int] = []
_first_totals: list[int] = []


def is_possible() -> bool:
    return native.has_glibc_malloc()


def trim() -> None:
    """Gives the heap's free pages back to the kernel."""
    _glibc("malloc_trim", "int")(0)


def reopen() -> None:
    """Gives back what earlier molds took, so that holes can merge. That writes to most pages."""
    _release(_fillers)
    _kept.clear()


def fill() -> None:
    trim()
    heap, large = range(_heap_start(), _glibc("sbrk", "size_t")(0) - _TOP), array("Q")
    _take(_LARGE - 8, heap, large)
    small = array("Q")
    _release(small, _surplus([_take(size, heap, small) for size in _SIZES]))
    _fillers.extend(small)
    _release(large)
    trim()


def _surplus(counts: list[int]) -> int:
    """How many fillers to give back. The largest go first: their holes span the fewest pages."""
    taken, blocks = sum(map(mul, _SIZES, counts)), 0
    total = sum(_kept) + taken
    if len(_first_totals) < _FIRST_MOLDS:
        _first_totals.append(total)
    excess = max(total - max(_first_totals), 0)
    _kept.append(taken - excess)
    for size, count in zip(_SIZES, counts, strict=True):
        given_back = min(count, excess // size)
        blocks += given_back
        excess -= given_back * size
        if given_back < count:
            break
    return blocks


def _take(size: int, heap: range, taken: "array[int]") -> int:
    """Allocates until malloc has no hole of that size, and turns to the top or to a mapping."""
    malloc = _glibc("malloc", "size_t")
    for count in range(_MAX_BLOCKS):
        address = malloc(size)
        if address not in heap:
            # A small block would stay in malloc's cache, and the heap's top would rise for good.
            _glibc("free", "int")(_glibc("realloc", "size_t", 2)(address, _LARGE))
            return count
        taken.append(address)
    return _MAX_BLOCKS


def _release(taken: "array[int]", count: int | None = None) -> None:
    free = _glibc("free", "int")
    for address in islice(taken, count):
        free(address)
    del taken[:count]


def _heap_start() -> int:
    """The field `start_brk`."""
    return int(Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[44])


def _glibc(name: str, result: str, arguments: int = 1) -> Any:
    return native.function(name, result, *["size_t"] * arguments)
