"""Tells the files and processes that this process shares with others from those that are its own.

Other processes hold all that existed at its last fork, whether it was the parent or the child.
"""

import os
import struct
from importlib import import_module
from pathlib import Path
from time import CLOCK_BOOTTIME, clock_gettime, time_ns

from refork.orders import Orders

# From statx(2).
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME = -100, 0x100, 0x800
_STATX = struct.Struct("I76xqI164x")  # stx_mask, and stx_btime's two fields


class Inheritance:
    def __init__(self, orders: Orders) -> None:
        self._orders = orders
        self._forked_at = 0
        self._forked_at_uptime = 0.0
        self._was_parent = False

    def note_fork(self, *, as_parent: bool) -> None:
        self._forked_at = time_ns()
        self._forked_at_uptime = clock_gettime(CLOCK_BOOTTIME)
        self._was_parent = as_parent

    def has_forked(self) -> bool:
        """False only during the boot."""
        return self._forked_at > 0

    def has_file(self, path: str) -> bool:
        born = _birth_time(path)
        return born is None or born <= self._forked_at

    def has_process(self, pid: int) -> bool:
        """A negative `pid` is a group. It is judged by its leader, and shared if that has gone."""
        try:
            fields = Path(f"/proc/{abs(pid)}/stat").read_bytes().rpartition(b")")[2].split()
        except OSError:
            return pid < 0
        # Start times are coarse, and a hook may start a child just after the fork.
        if int(fields[1]) == os.getpid() and not self._was_parent:
            return False
        return int(fields[19]) / os.sysconf("SC_CLK_TCK") <= self._forked_at_uptime

    def remove_later(self, path: str, *, tree: bool) -> None:
        """Have the monitor do it when the lineage ends."""
        self._orders.report("remove", path=path, inode=os.lstat(path).st_ino, tree=tree)

    def kill_later(self, pid: int, signal: int) -> None:
        self._orders.report("kill", pid=pid, signal=int(signal))


def _birth_time(path: str) -> int | None:
    """In nanoseconds. None if Python, its libc or the file system cannot tell."""
    try:
        ctypes = import_module("ctypes")
        statx = ctypes.CDLL(None).statx
    except (AttributeError, ImportError, OSError):
        return None
    answer = ctypes.create_string_buffer(_STATX.size)
    if statx(_AT_FDCWD, os.fsencode(path), _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, answer):
        return None
    known, seconds, nanoseconds = _STATX.unpack(answer.raw)
    return int(seconds * 10**9 + nanoseconds) if known & _STATX_BTIME else None
