"""Says where a request stands when it is past its deadline."""

import faulthandler
import os
import signal
from threading import get_ident
from types import FrameType

from refork import errors, signals
from refork.handler import Handler
from refork.hooks import TimeoutInfo
from refork.process import Process


class Timeouts:
    def __init__(self, process: Process, handlers: list[Handler]) -> None:
        self._process = process
        self._handlers = handlers

    def trap(self) -> int:
        """Handle the timeout signal. Returns the file that it dumps the stack to.

        Python's handlers wait for native code to return, but faulthandler's does not.
        """
        dump = os.memfd_create("refork-stack")
        signal.signal(signals.TIMEOUT, self._on_signal)
        faulthandler.register(signals.TIMEOUT, dump, len(self._handlers) > 1, chain=True)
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
