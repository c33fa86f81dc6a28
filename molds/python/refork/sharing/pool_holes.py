"""Fills the nearly full pools of Python's allocator, so that workers allocate in a few others.

A pool that is at least half empty stays open. Otherwise each generation's few survivors would
take new pools, and the mold would grow.
"""

import os
import sys
from collections import Counter
from itertools import repeat

from refork.sharing import build

_POOL_BITS = 14
_POOL_SPACE = (1 << _POOL_BITS) - 48
_SIZES = range(16, 513, 16)
# Of one size. It bounds time and memory, should the allocator be another than it seems.
_MAX_BYTES = 16 << 20

_fillers: list[list[object]] = []


def is_possible() -> bool:
    chosen = os.environ.get("PYTHONMALLOC") or "default"
    if not build.is_usual() or chosen not in ("default", "pymalloc") or sys.flags.dev_mode:
        return False
    return sys.getallocatedblocks() > 0 and _take_holes(_SIZES[-1]) is not None


def reopen() -> None:
    _fillers.clear()


def fill() -> None:
    # Falling, since the counting allocates small blocks itself.
    for size in reversed(_SIZES):
        blocks = _take_holes(size) or []
        taken, half = _by_pool(blocks), _POOL_SPACE // size // 2
        _fillers.append([block for block in blocks if taken[id(block) >> _POOL_BITS] < half])


def _take_holes(size: int) -> list[object] | None:
    """Allocates until it gets a whole pool, which Python opens only when no other has a hole."""
    capacity = _POOL_SPACE // size
    blocks: list[object] = []
    while len(blocks) * size < _MAX_BYTES:
        batch = _allocate(size, 3 * capacity)
        blocks += batch
        if max(_by_pool(batch).values()) == capacity:
            return blocks
    return None


def _allocate(size: int, count: int) -> list[object]:
    """Objects that the collector does not track, and that no free list or cache supplies."""
    if size == _SIZES[0]:
        return [object() for _ in repeat(None, count)]
    if size == _SIZES[1]:
        return list(map(complex, repeat(1, count)))
    return list(map(bytes, repeat(size - sys.getsizeof(b""), count)))


def _by_pool(blocks: list[object]) -> Counter[int]:
    return Counter(id(block) >> _POOL_BITS for block in blocks)
