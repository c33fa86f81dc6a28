"""Reads requests, and calls the app in a task for each. This is the hot path too."""

import asyncio
from inspect import iscoroutine
from mmap import mmap
from socket import MSG_CTRUNC, socket
from time import monotonic_ns, process_time_ns
from typing import Any

from refork import wire
from refork.asgi.exchange import Exchange, Message
from refork.asgi.lifespan import Lifespan
from refork.asgi.scopes import WEBSOCKET, Scopes
from refork.asgi.websocket import Websocket
from refork.errors import ReforkError
from refork.flow import ClientGoneError
from refork.heap import GC_CLOCK
from refork.orders import Order
from refork.origins import REQUEST
from refork.process import Process
from refork.wire import DESCRIPTOR_SPACE, DONE, HEADER, MAX_NUMBER, RECEIVE_FLAGS, TooLongError

# Requests read in one turn of the loop. The rest can still go elsewhere if one of them blocks it.
_BATCH = range(16)
# So short a time between two requests counts as all CPU, which saves asking the kernel.
_NEVER_WAITED_MICROS = 100
# Frameworks send their error page and then raise. The request stays open this long, for the log.
_ERROR_SECONDS = 0.5
_MOST_CANCELLED = 1024
_TRUNCATED = int(MSG_CTRUNC)
_STRINGS_AT = HEADER.size
_unpack = HEADER.unpack_from


class Calls:
    def __init__(
        self,
        process: Process,
        channel: socket,
        loop: asyncio.AbstractEventLoop,
        lifespan: Lifespan,
        boot: Order,
    ) -> None:
        # By request, for as long as the app's call lasts: that may be far longer than the response.
        self.running: dict[int, Exchange] = {}
        self._process = process
        self._app = process.app
        self._channel = channel
        self._loop = loop
        self._lifespan = lifespan
        self._buffers = [wire.receive_buffer()]
        self._has_hook = "after_request_complete" in process.hooks
        # A `cancel` can come before its request has been read, or after it has ended.
        self._cancelled: dict[int, None] = {}
        self._cpu_clock = process_time_ns()
        self._gc_clock = GC_CLOCK.nanoseconds
        self._finished_at = 0
        self._scopes = Scopes(lambda seconds: self._extend_deadline(seconds), boot)  # noqa: PLW0108

    def read(self) -> None:
        receive, buffers = self._channel.recvmsg_into, self._buffers
        for _ in _BATCH:
            try:
                size, ancillary, flags, _address = receive(buffers, DESCRIPTOR_SPACE, RECEIVE_FLAGS)
            except BlockingIOError:
                return
            except OSError:
                self._process.exit_if_forked_by_app()
                size = 0
            if not size:
                self._loop.remove_reader(self._channel)
                return
            self._start(buffers[0], size, ancillary, flags)

    def _start(
        self, buffer: mmap, size: int, ancillary: list[tuple[int, int, bytes]], flags: int
    ) -> None:
        kind, _, traits, request, _, length, _, waited = _unpack(buffer)
        if kind != wire.REQUEST:
            return
        body_at = _STRINGS_AT + length
        scope = self._scopes.make(buffer[_STRINGS_AT:body_at], traits, waited, self._lifespan.state)
        body = wire.open_upload(ancillary) if ancillary else buffer[body_at:size]
        cls = Websocket if traits & WEBSOCKET else Exchange
        exchange = cls(self._channel, request, scope, body, self._process.window, self._finish)
        self.running[request] = exchange
        if request in self._cancelled:
            exchange.is_gone = True
        exchange.task = self._loop.create_task(self._call(exchange, request, flags))

    def credit(self, request: int, amount: int) -> None:
        if exchange := self.running.get(request):
            exchange.add_credit(amount)

    def cancel(self, request: int) -> None:
        if exchange := self.running.get(request):
            exchange.lose_client()
            return
        self._cancelled[request] = None
        if len(self._cancelled) > _MOST_CANCELLED:
            del self._cancelled[next(iter(self._cancelled))]

    async def _call(self, exchange: Exchange, request: int, flags: int) -> None:
        scope = exchange.scope
        REQUEST.set((request, scope.get("method", "GET"), scope["raw_path"]))
        try:
            if flags & _TRUNCATED:
                raise ReforkError("the worker has no descriptor left for the request's body")
            await self._app(scope, exchange.receive, exchange.send)
            if not exchange.ended:
                raise (
                    ClientGoneError
                    if exchange.is_gone
                    else ReforkError("the app returned without completing its response")
                )
        except BaseException as error:
            exchange.fail()
            self._log(error, exchange, request)
        try:
            if not exchange.is_done:
                self._finish(exchange)
                exchange.wake()
            exchange.close()
            if self._has_hook:
                await self._run_hook(scope)
        finally:
            del self.running[request]

    def _finish(self, exchange: Exchange, may_wait: bool = False) -> None:
        """The app has given all of its response. Whatever it does next has no deadline."""
        if exchange.is_done:
            return
        try:
            if may_wait:
                exchange.end(0)
                self._loop.call_later(_ERROR_SECONDS, self._finish, exchange)
                return
            exchange.is_done = True
            # Requests share the process, so each is given the CPU time since the last one ended.
            before, self._finished_at = self._finished_at, (now := monotonic_ns())
            wall = (now - exchange.started) // 1000
            if (cpu := (now - before) // 1000) < _NEVER_WAITED_MICROS:
                self._cpu_clock += now - before
            else:
                wall = min(wall, MAX_NUMBER)
                cpu = self._read_clocks(exchange, wall)
            exchange.end(DONE, cpu if cpu < wall else wall, wall & MAX_NUMBER)
        except TooLongError as error:
            self._process.orders.log_error(error)
        except OSError:  # If the monitor has gone, the order channel tells.
            self._process.exit_if_forked_by_app()

    def _read_clocks(self, exchange: Exchange, wall: int) -> int:
        if (collecting := GC_CLOCK.nanoseconds - self._gc_clock) > 0:
            self._gc_clock += collecting
            exchange.report_gc_time(min(collecting // 1000, wall))
        before, self._cpu_clock = self._cpu_clock, process_time_ns()
        return max(self._cpu_clock - before, 0) // 1000

    def forget_idle_time(self) -> None:
        """What the worker has done between requests counts for none of them."""
        self._cpu_clock, self._gc_clock = process_time_ns(), GC_CLOCK.nanoseconds

    def _extend_deadline(self, seconds: float) -> None:
        if exchange := self.running.get(REQUEST.get()[0]):
            exchange.extend_deadline(seconds)

    async def _run_hook(self, scope: Message) -> None:
        process = self._process
        try:
            result = process.hooks.call("after_request_complete", process.identity, scope)
            if iscoroutine(result):
                await result
        except BaseException as error:
            process.orders.log_error(error, "after_request_complete")

    def _log(self, error: BaseException, exchange: Exchange, request: int) -> None:
        self._process.exit_if_forked_by_app(error)
        if not (exchange.is_gone and _is_for_lost_client(error)):
            self._process.orders.log_error(error, request=request)


def _is_for_lost_client(error: Any) -> bool:
    """Frameworks wrap that error in their own, and task groups in a group."""
    if parts := getattr(error, "exceptions", None):
        return all(map(_is_for_lost_client, parts))
    causes = (error, error.__context__)
    return isinstance(error, asyncio.CancelledError) or any(
        isinstance(each, ClientGoneError) for each in causes
    )
