"""NumPy, SciPy and scikit-learn: OpenBLAS's threads come back in a fork, and GNU OpenMP's do not.

Both have the interpreter's name, so they are told apart by where they sleep. Stopping OpenBLAS's
pool, as its fork handler will, could hang a thread that computes in a worker that never forks.
"""

import os
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from time import monotonic, sleep

from refork.adapters import Adapter, Holding, LiveThread

# Seconds. After its last job a thread spins for a moment before it sleeps.
_SPINNING = 0.5
_OPENMP_ADVICE = (
    "OpenMP hangs in a fork of a process that has used its threads. "
    "With OMP_NUM_THREADS=1 in `env` it starts none."
)


class NumericThreads(Adapter):
    versions = ("1", "2100")  # Nothing of NumPy's is used.

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        deadline = monotonic() + _SPINNING
        for thread in threads:
            if thread.python or not (call := _system_call(thread.id, deadline)):
                continue
            awaited, caller = call[0], call[-1]
            if b"openblas" in _library_at(awaited):
                yield thread.holding("safe")
            elif b"libgomp" in _library_at(caller):
                # Also if a hook started it, which would otherwise excuse it.
                yield Holding("thread", thread.id, "unsafe", "OpenMP", _OPENMP_ADVICE, "libgomp")

    def ends_at_exit(self, thread: LiveThread) -> bool:
        """OpenMP's threads work only for another thread, which is waited for."""
        return any(self.holdings([thread]))


def _system_call(thread_id: int, deadline: float) -> list[int]:
    """The arguments of the one in which the thread sleeps, its stack pointer and its counter."""
    call = Path(f"/proc/self/task/{thread_id}/syscall")
    try:
        while (words := call.read_text().split()) == ["running"] and monotonic() < deadline:
            sleep(0.005)
    except OSError:  # It has ended, or this kernel does not tell.
        return []
    return [int(word, 16) for word in words[1:]]


def _library_at(address: int) -> bytes:
    ctypes = import_module("ctypes")
    info = (ctypes.c_char_p * 4)()  # A Dl_info, which starts with the file's name.
    found = ctypes.CDLL(None).dladdr(ctypes.c_void_p(address), info)
    return os.path.realpath(bytes(info[0])) if found else b""
