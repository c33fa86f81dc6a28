"""A file for faulthandler's stacks. Unlike Python's handlers, it does not wait for native code."""

import faulthandler
import fcntl
import os
from collections.abc import Callable
from contextlib import ExitStack, suppress
from importlib import import_module

from refork import signal_stack, signals

# Portable builds of Python, such as conda's, are compiled for a libc too old to have this.
_memfd_create: Callable[[bytes, int], int] | None = getattr(os, "memfd_create", None)
if not _memfd_create:
    with suppress(AttributeError, ImportError, OSError):
        _memfd_create = import_module("ctypes").CDLL(None).memfd_create
_MFD_CLOEXEC = 1


def trap(private: ExitStack, *, all_threads: bool) -> dict[str, int]:
    """After the timeout signal has its handler. Returns what `ready` says of the dump."""
    if not _memfd_create or (dump := _memfd_create(b"refork-stack", _MFD_CLOEXEC)) < 0:
        return {}
    fcntl.fcntl(dump, fcntl.F_SETFL, os.O_APPEND)
    private.callback(os.close, dump)
    faulthandler.register(signals.TIMEOUT, dump, all_threads, chain=True)
    private.callback(faulthandler.unregister, signals.TIMEOUT)
    signal_stack.widen()
    # Reading the frames of threads that are running could crash a worker that is to live on.
    if all_threads:
        return {"dump": dump}
    faulthandler.register(signals.DUMP, dump, all_threads=False)
    private.callback(faulthandler.unregister, signals.DUMP)
    return {"dump": dump, "dump_signal": signals.DUMP}
