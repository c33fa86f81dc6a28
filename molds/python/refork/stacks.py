"""Says where requests stand: when the operator asks, and when one is past its deadline."""

import faulthandler
import fcntl
import os
import signal
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from threading import get_ident
from types import FrameType

from refork import errors, signal_stack, signals
from refork.handler import Environ, Handler
from refork.hooks import TimeoutInfo
from refork.process import Process

# Portable builds of Python, such as conda's, are compiled for a libc too old to have this.
_memfd_create: Callable[[bytes, int], int] | None = getattr(os, "memfd_create", None)
if not _memfd_create:
    with suppress(AttributeError, ImportError, OSError):
        _memfd_create = import_module("ctypes").CDLL(None).memfd_create
_MFD_CLOEXEC = 1


class Stacks:
    def __init__(self, process: Process, handlers: list[Handler]) -> None:
        self._process = process
        self._handlers = handlers

    def trap(self) -> dict[str, int]:
        """Handle the monitor's signals. Returns what `ready` says of them."""
        signal.signal(signals.TIMEOUT, self._on_timeout)
        named = {"signal": int(signals.TIMEOUT)}
        if is_single := len(self._handlers) == 1:
            signal.signal(signals.STACKS, self._on_stacks)
            signal.siginterrupt(signals.STACKS, False)
            named["stacks_signal"] = signals.STACKS
        if not _memfd_create or (dump := _memfd_create(b"refork-stack", _MFD_CLOEXEC)) < 0:
            return named
        # Python's handlers wait for native code to return, but faulthandler's does not.
        fcntl.fcntl(dump, fcntl.F_SETFL, os.O_APPEND)
        self._process.private.callback(os.close, dump)
        faulthandler.register(signals.TIMEOUT, dump, not is_single, chain=True)
        self._process.private.callback(faulthandler.unregister, signals.TIMEOUT)
        signal_stack.widen()
        # Reading the frames of threads that are running could crash a worker that is to live on.
        if is_single:
            faulthandler.register(signals.DUMP, dump, all_threads=False)
            self._process.private.callback(faulthandler.unregister, signals.DUMP)
            named["dump_signal"] = signals.DUMP
        return {**named, "dump": dump}

    def report(self, frames: dict[int, FrameType]) -> None:
        for _, request, _, frame in self._running(frames):
            self._process.orders.report("stack", request=request, backtrace=errors.stack(frame))

    def time_out(self, overdue: int, frames: dict[int, FrameType]) -> None:
        process = self._process
        for handler, request, environ, frame in self._running(frames):
            if request == overdue:
                backtrace = errors.stack(frame)
                process.orders.report("backtrace", request=request, backtrace=backtrace)
                info = TimeoutInfo(handler.thread, environ, backtrace)
                process.hooks.run_or_log("after_worker_timeout", process.identity, info)

    def _running(
        self, frames: dict[int, FrameType]
    ) -> Iterator[tuple[Handler, int, Environ, FrameType]]:
        for handler in self._handlers:
            if (running := handler.running) and (frame := frames.get(handler.thread.ident or 0)):
                yield handler, *running, frame

    def _on_stacks(self, _number: int, frame: FrameType | None) -> None:
        # An exception here would be raised in the request.
        with suppress(Exception):
            self.report({get_ident(): frame} if frame else {})

    def _on_timeout(self, _number: int, frame: FrameType | None) -> None:
        if frame and (running := self._handlers[0].running):
            self.time_out(running[0], {get_ident(): frame})
