"""Reads requests, and calls the app in a task for each. This is the hot path too."""

import asyncio
import os
from inspect import iscoroutine
from socket import MSG_CTRUNC, socket
from time import monotonic_ns, process_time_ns
from typing import Any
from urllib.parse import quote, unquote

from refork import wire
from refork.asgi.exchange import Exchange, Message
from refork.asgi.lifespan import Lifespan
from refork.asgi.websocket import Websocket
from refork.errors import ReforkError
from refork.flow import ClientGoneError
from refork.heap import GC_CLOCK
from refork.origins import REQUEST
from refork.process import Process
from refork.wire import DESCRIPTOR_SPACE, DONE, HEADER, MAX_NUMBER, RECEIVE_FLAGS, TooLongError

# In the `status` of a request.
_WEBSOCKET, _WARM_UP = 1, 2
# From 2.4 on, frameworks expect `send` to raise when the client has gone, and listen no more.
_HTTP_VERSION = {"version": "3.0", "spec_version": "2.3"}
_WEBSOCKET_VERSION = {"version": "3.0", "spec_version": "2.5"}
# A request this short counts as all CPU, which saves asking the kernel.
_NEVER_WAITED_MICROS = 100
# Frameworks send their error page and then raise. The request stays open this long, for the log.
_ERROR_SECONDS = 0.5
_MOST_CANCELLED = 1024
_TRUNCATED = int(MSG_CTRUNC)
_STRINGS_AT = HEADER.size
_unpack = HEADER.unpack_from


class Calls:
    def __init__(
        self, process: Process, channel: socket, loop: asyncio.AbstractEventLoop, lifespan: Lifespan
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
        self._root_path = os.environ.get("SCRIPT_NAME", "").rstrip("/")
        self._template: Message = {
            **dict.fromkeys(
                ("method", "path", "raw_path", "query_string", "http_version", "scheme")
            ),
            **dict.fromkeys(("client", "server", "headers", "state", "extensions")),
            "type": "http",
            "asgi": _HTTP_VERSION,
            "root_path": self._root_path,
            "refork.queue_time": 0.0,
            # A function, since an app may copy its scope deeply.
            "refork.extend_deadline": lambda seconds: self._extend_deadline(seconds),  # noqa: PLW0108
        }

    def read(self) -> None:
        """One request for each turn of the loop, so that the rest can go elsewhere if it blocks."""
        try:
            size, ancillary, flags, _ = self._channel.recvmsg_into(
                self._buffers, DESCRIPTOR_SPACE, RECEIVE_FLAGS
            )
        except BlockingIOError:
            return
        except OSError:
            self._process.exit_if_forked_by_app()
            size = 0
        if not size:
            self._loop.remove_reader(self._channel)
            return
        started, buffer = monotonic_ns(), self._buffers[0]
        kind, _, traits, request, _, length, _, waited = _unpack(buffer)
        if kind != wire.REQUEST:
            return
        body_at = _STRINGS_AT + length
        method, raw_path, query, version, scheme, client, port, server, server_port, *fields = (
            buffer[_STRINGS_AT:body_at].split(b"\0")
        )
        scope = self._template.copy()
        scope["method"] = name = method.decode()
        path = raw_path.decode(errors="replace")
        scope["path"] = unquote(path) if "%" in path else path
        scope["raw_path"] = raw_path
        scope["query_string"] = query
        scope["http_version"] = version.decode()
        scope["scheme"] = scheme.decode()
        scope["client"] = client.decode(), int(port)
        scope["server"] = (server.decode(), int(server_port)) if server else None
        pairs = iter(fields)
        scope["headers"] = list(zip(pairs, pairs))  # noqa: B905 (a keyword makes zip slow to call)
        scope["state"] = self._lifespan.state.copy()
        scope["extensions"] = {"http.response.pathsend": {}, "http.response.early_hint": {}}
        scope["refork.queue_time"] = waited / 1e6
        if self._root_path:
            self._mount(scope)
        cls = self._add_traits(scope, traits) if traits else Exchange

        body = wire.open_upload(ancillary) if ancillary else buffer[body_at:size]
        exchange = cls(
            self._channel, request, scope, body, self._process.window, self._settle, started
        )
        self.running[request] = exchange
        exchange.is_gone = request in self._cancelled
        exchange.task = self._loop.create_task(
            self._call(exchange, (request, name, raw_path), flags)
        )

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

    async def _call(self, exchange: Exchange, request: tuple[int, str, bytes], flags: int) -> None:
        REQUEST.set(request)
        try:
            if flags & _TRUNCATED:
                raise ReforkError("the worker has no descriptor left for the request's body")
            await self._app(exchange.scope, exchange.receive, exchange.send)
            if not exchange.ended:
                raise (
                    ClientGoneError
                    if exchange.is_gone
                    else ReforkError("the app returned without completing its response")
                )
        except BaseException as error:
            exchange.fail()
            self._log(error, exchange, request[0])
        try:
            if not exchange.is_done:
                self._finish(exchange)
            exchange.close()
            if self._has_hook:
                await self._run_hook(exchange.scope)
        finally:
            del self.running[request[0]]

    def _settle(self, exchange: Exchange) -> None:
        """The app has given all of its response. Whatever it does next has no deadline."""
        if exchange.status >= 500:
            exchange.end(0)
            exchange.wake()
            self._loop.call_later(_ERROR_SECONDS, self._finish, exchange)
        else:
            self._finish(exchange)

    def _finish(self, exchange: Exchange) -> None:
        if exchange.is_done:
            return
        exchange.is_done = True
        cpu = wall = min((monotonic_ns() - exchange.started) // 1000, MAX_NUMBER)
        if wall < _NEVER_WAITED_MICROS:
            self._cpu_clock += wall * 1000
        else:
            # Requests share the process, so each is given its CPU time since the last one ended.
            before, self._cpu_clock = self._cpu_clock, process_time_ns()
            cpu = min(max(self._cpu_clock - before, 0) // 1000, wall)
            if (collecting := GC_CLOCK.nanoseconds - self._gc_clock) > 0:
                self._gc_clock += collecting
                exchange.report_gc_time(min(collecting // 1000, wall))
        try:
            exchange.end(DONE, cpu, wall)
        except TooLongError as error:
            self._process.orders.log_error(error)
        except OSError:  # If the monitor has gone, the order channel tells.
            self._process.exit_if_forked_by_app()
        exchange.wake()

    def forget_idle_time(self) -> None:
        """What the worker has done between requests counts for none of them."""
        self._cpu_clock, self._gc_clock = process_time_ns(), GC_CLOCK.nanoseconds

    def _mount(self, scope: Message) -> None:
        """ASGI's path includes the root path, which a proxy may have taken off."""
        if scope["path"] != "*" and not f"{scope['path']}/".startswith(f"{self._root_path}/"):
            scope["path"] = self._root_path + scope["path"]
            scope["raw_path"] = quote(self._root_path).encode() + scope["raw_path"]

    def _add_traits(self, scope: Message, traits: int) -> type[Exchange]:
        if traits & _WARM_UP:
            scope["refork.warmup"] = True
        if not traits & _WEBSOCKET:
            return Exchange
        del scope["method"]
        offers = b",".join(
            value for name, value in scope["headers"] if name == b"sec-websocket-protocol"
        )
        scope.update(
            type="websocket",
            asgi=_WEBSOCKET_VERSION,
            scheme="wss" if scope["scheme"] == "https" else "ws",
            subprotocols=offers.decode("latin-1").replace(",", " ").split(),
            extensions={"websocket.http.response": {}},
        )
        return Websocket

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
