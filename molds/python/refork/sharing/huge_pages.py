"""Keeps the heap off transparent huge pages, where touching one byte can cost a worker 2 MiB."""

from contextlib import suppress
from pathlib import Path

from refork import native

# From prctl(2). The last needs Linux 6.18.
_SET_THP_DISABLE, _GET_THP_DISABLE, _EXCEPT_ADVISED = 41, 42, 2
_MODE = Path("/sys/kernel/mm/transparent_hugepage/enabled")


def turn_off() -> bool:
    """Memory that asks for them, such as NumPy's large arrays, keeps them where Linux can."""
    prctl = native.function("prctl", "int", "int", *["ulong"] * 4)
    if not prctl:
        return False
    if prctl(_GET_THP_DISABLE, 0, 0, 0, 0) > 0:
        return True
    if prctl(_SET_THP_DISABLE, 1, _EXCEPT_ADVISED, 0, 0) == 0:
        return True
    with suppress(OSError):
        return "[always]" not in _MODE.read_text() or prctl(_SET_THP_DISABLE, 1, 0, 0, 0) == 0
    return False
