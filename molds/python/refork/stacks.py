"""Says where WSGI requests stand: when the operator asks, and when one is past its deadline."""

import signal
from collections.abc import Iterator
from contextlib import suppress
from threading import get_ident
from types import FrameType

from refork import dump, errors, signals
from refork.handler import Environ, Handler
from refork.hooks import TimeoutInfo
from refork.process import Process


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
        return named | dump.trap(self._process.private, all_threads=not is_single)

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
