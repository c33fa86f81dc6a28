"""NumPy and SciPy: OpenBLAS stops its threads at a fork, and starts others on demand.

They have no name of their own, and nor have OpenMP's, which never come back. But an idle one sleeps
on an address inside OpenBLAS. Stopping the pool instead could hang a thread that is computing.
"""

import os
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from time import monotonic, sleep

from refork.adapters import Adapter, Holding, LiveThread

# Seconds. After its last job a thread spins for up to a tenth of one before it sleeps.
_SPINNING = 0.5


class OpenBlas(Adapter):
    versions = ("1", "2100")  # Nothing of NumPy's is used.

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        deadline = monotonic() + _SPINNING
        for thread in threads:
            address = None if thread.python else _awaited_address(thread.id, deadline)
            if address and b"openblas" in _library_at(address):
                yield thread.holding("safe")


def _awaited_address(thread_id: int, deadline: float) -> int | None:
    """The first argument of the system call in which the thread sleeps."""
    call = Path(f"/proc/self/task/{thread_id}/syscall")
    try:
        while (words := call.read_text().split()) == ["running"] and monotonic() < deadline:
            sleep(0.005)
    except OSError:  # It has ended, or this kernel does not tell.
        return None
    return int(words[1], 16) if len(words) > 3 else None


def _library_at(address: int) -> bytes:
    ctypes = import_module("ctypes")
    info = (ctypes.c_char_p * 4)()  # A Dl_info, which starts with the file's name.
    found = ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), info)
    return os.path.realpath(bytes(info[0])) if found else b""
