"""Says where a request stands when it is past its deadline."""

import faulthandler
import os
import signal
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from threading import get_ident
from types import FrameType

from refork import errors, signal_stack, signals
from refork.handler import Handler
from refork.hooks import TimeoutInfo
from refork.process import Process

# Portable builds of Python, such as conda's, are compiled for a libc too old to have this.
_memfd_create: Callable[[bytes, int], int] | None = getattr(os, "memfd_create", None)
if not _memfd_create:
    with suppress(AttributeError, ImportError, OSError):
        _memfd_create = import_module("ctypes").CDLL(None).memfd_create
_MFD_CLOEXEC = 1


class Timeouts:
    def __init__(self, process: Process, handlers: list[Handler]) -> None:
        self._process = process
        self._handlers = handlers

    def trap(self) -> int | None:
        """Handle the timeout signal. Returns the file that it dumps the stack to.

        Python's handlers wait for native code to return, but faulthandler's does not.
        """
        signal.signal(signals.TIMEOUT, self._on_signal)
        if not _memfd_create or (dump := _memfd_create(b"refork-stack", _MFD_CLOEXEC)) < 0:
            return None
        faulthandler.register(signals.TIMEOUT, dump, len(self._handlers) > 1, chain=True)
        signal_stack.widen()
        self._process.private.callback(os.close, dump)
        self._process.private.callback(faulthandler.unregister, signals.TIMEOUT)
        return dump

    def report(self, request: int, frames: dict[int, FrameType]) -> None:
        process = self._process
        for handler in self._handlers:
            running = handler.running
            frame = frames.get(handler.thread.ident or 0)
            if running and running[0] == request and frame:
                backtrace = errors.stack(frame)
                process.orders.report("backtrace", request=request, backtrace=backtrace)
                info = TimeoutInfo(handler.thread, running[1], backtrace)
                process.hooks.run_or_log("after_worker_timeout", process.identity, info)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if frame and (running := self._handlers[0].running):
            self.report(running[0], {get_ident(): frame})
