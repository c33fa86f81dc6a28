"""Says where ASGI requests stand: in their tasks, and in the threads that those wait for."""

import asyncio
import os
import signal
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from contextvars import Context
from functools import partial
from itertools import takewhile
from threading import get_ident, main_thread
from traceback import StackSummary
from types import FrameType

from refork import callers, dump, errors, origins, signals
from refork.asgi import chains
from refork.asgi.calls import Calls
from refork.hooks import TimeoutInfo
from refork.process import Process

# A pool's thread has its job in one of its outermost frames.
_POOL_FRAMES = 6


class Stacks:
    def __init__(self, process: Process, loop: asyncio.AbstractEventLoop, calls: Calls) -> None:
        self._process = process
        self._loop = loop
        self._calls = calls
        self._dump: int | None = None

    def trap(self) -> dict[str, int]:
        """Signals reach a loop that is blocked, too. Returns what `ready` says of them."""
        for number, handler in (
            (signals.TIMEOUT, self._on_blocked),
            (signals.STACKS, self._on_stacks),
        ):
            signal.signal(number, handler)
            signal.siginterrupt(number, False)
        named = dump.trap(self._process.private, all_threads=False)
        self._dump = named.get("dump")
        return {"signal": int(signals.TIMEOUT), "stacks_signal": signals.STACKS, **named}

    def time_out(self, request: int) -> None:
        if not (exchange := self._calls.running.get(request)):
            return
        process, backtrace = self._process, self._by_request(None)[request]
        process.orders.report("backtrace", request=request, backtrace=backtrace)
        info = TimeoutInfo(main_thread(), exchange.scope, backtrace)
        process.hooks.run_or_log("after_worker_timeout", process.identity, info)
        # If it gives way, the worker can keep its websockets until they close.
        exchange.lose_client()
        exchange.task.cancel()

    def _by_request(self, interrupted: FrameType | None) -> dict[int, str]:
        parts: dict[int, list[str]] = defaultdict(list)
        current = asyncio.current_task(self._loop)
        own = {exchange.task for exchange in self._calls.running.values()}
        for task in sorted(asyncio.all_tasks(self._loop), key=lambda task: task not in own):
            if request := chains.request_of(task):
                frames = _on_loop(interrupted) if task is current else chains.frames(task)
                parts[request[0]].append(
                    ("" if task in own else "In a task that it has started:\n") + _text(frames)
                )
        for thread, frame in sys._current_frames().items():
            frames = list(callers.outwards(frame))[::-1]
            if thread != get_ident() and (request := _request_in(frames[:_POOL_FRAMES])):
                parts[request[0]].append("In a thread:\n" + _text(frames))
        return defaultdict(str, {request: "\n".join(texts) for request, texts in parts.items()})

    # An exception in either handler would be raised in the app.

    def _on_stacks(self, _number: int, frame: FrameType | None) -> None:
        with suppress(Exception):
            stacks = self._by_request(frame)
            for request, exchange in list(self._calls.running.items()):
                if not exchange.is_done:
                    self._process.orders.report("stack", request=request, backtrace=stacks[request])

    def _on_blocked(self, _number: int, frame: FrameType | None) -> None:
        with suppress(Exception):
            request = origins.REQUEST.get([None])[0]
            if backtrace := _text(_on_loop(frame)):
                self._process.orders.report("backtrace", request=request, backtrace=backtrace)
            if self._dump is not None:
                os.ftruncate(self._dump, 0)


def _on_loop(innermost: FrameType | None) -> list[FrameType]:
    """From the task or the callback that the loop is running, inwards."""

    def is_inside(frame: FrameType) -> bool:
        return callers.module_of(frame) not in (
            "asyncio.events",
            "asyncio.base_events",
            "refork.asgi.worker",
        )

    return list(takewhile(is_inside, callers.outwards(innermost)))[::-1]


def _text(frames: Iterable[FrameType]) -> str:
    return errors.as_text(StackSummary.extract((frame, frame.f_lineno) for frame in frames))


def _request_in(frames: list[FrameType]) -> tuple[int, str, bytes] | None:
    values = (value for frame in frames for value in list(frame.f_locals.values()))
    requests = (context.get(origins.REQUEST) for value in values for context in _contexts(value))
    return next(filter(None, requests), None)


def _contexts(job: object) -> Iterator[Context]:
    """Pools keep a job's context as it is, or as its `run` in a partial."""
    if isinstance(job, Context):
        yield job
    elif type(job).__name__ == "_WorkItem":
        yield from _contexts(tuple(vars(job).values()))
    elif type(job) in (tuple, partial):
        for part in (job.func, *job.args) if isinstance(job, partial) else job[:4]:  # type: ignore[index]
            yield from _contexts(part)
    elif type(job) is type(len) and isinstance(owner := job.__self__, Context):  # type: ignore[attr-defined]
        yield owner
