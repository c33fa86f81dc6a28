"""One HTTP request's `receive` and `send`. This is the hot path: mind every call that you add."""

import asyncio
import os
from collections.abc import Callable
from socket import socket
from stat import S_ISREG
from time import monotonic, monotonic_ns
from typing import Any, BinaryIO

from refork.files import Span
from refork.flow import ClientGoneError
from refork.head import encode_pairs
from refork.reply import Reply
from refork.wire import MAX_PAYLOAD

Message = dict[str, Any]

_UPLOAD_PIECE = 256 * 1024
# Messages of a stream, after which other tasks get a turn.
_TURN = 8
# Seconds for which a stream may go on after its client has gone. Frameworks listen for
# `http.disconnect` and stop sooner, and an exception would cost them their background tasks.
_UNHEARD_STREAM = 1.0


class Exchange(Reply):
    """`settle` is called once the app has given all of the response, and must `end` it. It is also
    told whether that is an error page."""

    __slots__ = (
        "_body", "_credit", "_dropping_since", "_sends", "_settle", "_waiters", "is_done",
        "is_gone", "scope", "started", "task",
    )  # fmt: skip

    task: asyncio.Task[None]

    def __init__(
        self,
        channel: socket,
        request: int,
        scope: Message,
        body: bytes | BinaryIO | None,
        window: int,
        settle: Callable[[Any, bool], None],
    ) -> None:
        self._channel = channel
        self._request = request
        self.scope = scope
        self._body = body
        self._credit = window
        self._settle = settle
        self.started = monotonic_ns()
        self._status = self._count = self._sends = 0
        self._strings = self._last_chunk = b""
        self._dropping_since = 0.0
        self._waiters: tuple[asyncio.Future[None], ...] = ()
        self._head_sent = self._streaming = self._failed = self.ended = False
        self.is_done = self.is_gone = False

    async def receive(self) -> Message:
        body = self._body
        if type(body) is bytes:
            self._body = None
            return {"type": "http.request", "body": body, "more_body": False}
        if body is not None:
            return await self._read_upload(body)
        while not (self.ended or self.is_gone):
            await self._changed()
        return {"type": "http.disconnect"}

    async def send(self, message: Message) -> None:
        kind = message["type"]
        if self.ended:
            return
        if kind == "http.response.body" and self._status:
            body = message.get("body") or b""
            if message.get("more_body"):
                await self._stream(body)
                return
            size = len(body)
            if (
                type(body) is bytes
                and size <= self._credit
                and size <= MAX_PAYLOAD - len(self._strings)
            ):
                self._last_chunk = body
            else:
                await self._write(body, is_whole=not self._head_sent)
            self._settle(self, self._status >= 500)
            if self._waiters:
                self.wake()
        elif kind == "http.response.start" and not self._status:
            fields = [b""]
            for pair in message.get("headers") or ():
                fields += pair
            fields.append(b"")
            self._strings = encode_pairs(fields)
            self._count = len(fields) - 1
            if not 100 <= (status := message["status"]) <= 999:
                raise ValueError(f"{status} is not an HTTP status")
            self._status = status
            # A client may wait for the head of a stream whose first event is far off.
            if b"content-length" not in fields:
                self.task.get_loop().call_soon(self._send_head)
        elif kind == "http.response.pathsend" and self._status:
            self._send_path(message["path"])
            self._settle(self, False)
            self.wake()
        elif kind == "http.response.early_hint":
            fields = [field for link in message["links"] for field in (b"link", link)]
            self._send_hints(len(fields), encode_pairs([*fields, b""]))
        else:
            raise RuntimeError(f"the ASGI message {kind!r} is out of place in this response")

    def add_credit(self, amount: int) -> None:
        self._credit += amount
        self.wake()

    def lose_client(self) -> None:
        self.is_gone = True
        self.wake()

    def wake(self) -> None:
        waiters, self._waiters = self._waiters, ()
        for waiter in waiters:
            if not waiter.done():
                waiter.set_result(None)

    def close(self) -> None:
        """The app has returned, or raised."""
        if self._body and not isinstance(self._body, bytes):
            self._body.close()
        # A context or a pooled connection can keep this object for long.
        self._body, self._last_chunk = None, b""

    def _changed(self) -> asyncio.Future[None]:
        waiter = self.task.get_loop().create_future()
        # An app that polls for a disconnect cancels each of its waits.
        self._waiters = (*(each for each in self._waiters if not each.done()), waiter)
        return waiter

    async def _read_upload(self, file: Any) -> Message:
        await asyncio.sleep(0)
        piece = file.read(_UPLOAD_PIECE) if self._body else b""
        if not (more := bool(self._body and file.peek(1))):
            file.close()
            self._body = None
        return {"type": "http.request", "body": piece, "more_body": more}

    def _send_head(self) -> None:
        if not (self._head_sent or self.ended):
            self._send_body(memoryview(b""))

    async def _stream(self, body: bytes) -> None:
        await self._write(body, is_whole=False)
        self._sends += 1
        if self.is_gone:
            self._dropping_since = self._dropping_since or monotonic()
            if monotonic() > self._dropping_since + _UNHEARD_STREAM:
                raise ClientGoneError
        if self.is_gone or not self._sends % _TURN:
            await asyncio.sleep(0)

    async def _write(self, body: bytes, *, is_whole: bool) -> None:
        if not isinstance(body, bytes | bytearray | memoryview):
            raise TypeError(f"an ASGI body is made of bytes, not {type(body).__name__}")
        rest = memoryview(body).cast("B")
        if is_whole:
            self._declare_length(len(rest))
        while (rest or not self._head_sent) and not (self.is_gone or self.ended):
            size = min(len(rest), self._room(), self._credit)
            if size or not self._head_sent:
                self._send_body(rest[:size])
                self._credit -= size
                rest = rest[size:]
            else:
                await self._changed()

    def _send_path(self, path: str) -> None:
        # Opening a pipe must not hold up the loop.
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            if not S_ISREG((status := os.fstat(descriptor)).st_mode):
                raise ValueError(
                    f"http.response.pathsend needs a regular file, and {path!r} is none"
                )
            self._send_file(Span(descriptor, 0, status.st_size))
        finally:
            os.close(descriptor)
