"""One response, as messages to the monitor."""

from contextlib import suppress
from socket import socket

from refork import wire
from refork.files import Span
from refork.flow import ClientGoneError
from refork.head import headers_of
from refork.wire import (
    ABORT,
    BODY,
    END,
    EXTEND,
    FILE,
    GARBAGE,
    HEAD,
    HEADER,
    HINTS,
    MAX_NUMBER,
    MAX_PAYLOAD,
    PLAIN,
    TooLongError,
)

_pack = HEADER.pack


class Reply:
    """Holds back the response's last message, so that `end` can put DONE on the same one.

    A subclass sets every slot itself, which saves each request a call.
    """

    __slots__ = (
        "_channel", "_count", "_failed", "_head_sent", "_last_chunk", "_request", "_status",
        "_streaming", "_strings", "ended",
    )  # fmt: skip

    _channel: socket
    _request: int
    _status: int
    # The head's strings, and how many they are.
    _strings: bytes
    _count: int
    _last_chunk: bytes
    _head_sent: bool
    _streaming: bool
    _failed: bool
    ended: bool

    def extend_deadline(self, seconds: float) -> None:
        """`refork.extend_deadline`: give this request more time."""
        if not seconds >= 0:
            raise ValueError(f"cannot extend a deadline by {seconds} seconds")
        milliseconds = int(min(seconds * 1000, MAX_NUMBER))
        self._send(_pack(EXTEND, 0, 0, self._request, 0, 0, milliseconds, 0))

    def report_gc_time(self, microseconds: int) -> None:
        self._send(_pack(GARBAGE, 0, 0, self._request, 0, 0, microseconds, 0))

    def fail(self) -> None:
        self._failed = True

    def end(self, flags: int, cpu: int = 0, wall: int = 0) -> None:
        """Send the last of the response. If that is already out, only `flags` are new.

        Raises TooLongError if its head does not fit the channel, after ending it as a failure.
        """
        ended, head_sent = self.ended, self._head_sent
        if self._failed:
            message = _pack(ABORT, flags | END, 0, self._request, 0, 0, cpu, wall)
        elif ended:
            message = _pack(BODY, flags, 0, self._request, 0, 0, cpu, wall)
        else:
            message = self._next_message(flags | END, cpu, wall) + self._last_chunk
        self.ended = True
        if self._streaming:
            self._close_stream()
        try:
            self._channel.send(message)
        except OSError as error:
            if error.errno not in wire.NO_ROOM:
                raise
            if ended or self._failed:
                self._send(message)
                return
            self._head_sent = head_sent
            self._end_in_pieces(flags | END, cpu, wall)

    def _close_stream(self) -> None:
        self._streaming = False

    def _room(self) -> int:
        """For body bytes, in the next message."""
        return MAX_PAYLOAD if self._head_sent else MAX_PAYLOAD - len(self._strings)

    def _end_in_pieces(self, flags: int, cpu: int, wall: int) -> None:
        if self._last_chunk and not self._head_sent:
            self._declare_length(len(self._last_chunk))
        try:
            self._send_body(memoryview(self._last_chunk))
        except TooLongError:
            self._send(_pack(ABORT, flags, 0, self._request, 0, 0, cpu, wall))
            raise
        self._send(_pack(BODY, flags, 0, self._request, 0, 0, cpu, wall))

    def _send_hints(self, count: int, strings: bytes) -> None:
        if not (self._head_sent or self.ended):
            with suppress(TooLongError):  # The response is as good without them.
                self._send(self._message(HINTS, count, strings))

    def _send_body(self, data: memoryview) -> None:
        head_sent = self._head_sent
        try:
            self._send(self._next_message(0, 0, 0), data)
        except TooLongError:
            self._head_sent = head_sent
            if not data or (head_sent and len(data) == 1):
                raise
            self._send_body(data[: len(data) // 2])
            self._send_body(data[len(data) // 2 :])

    def _send_file(self, span: Span) -> None:
        length = span.length
        if not self._head_sent:
            length = min(length, self._declare_length(length))
            self._send_body(memoryview(b""))
        message = self._message(FILE, 2, b"%d\0%d\0" % (span.offset, length))
        self._send(message, descriptor=span.descriptor)

    def _hand_over(self, kind: int, monitors_end: socket, count: int, strings: bytes) -> None:
        """End the response, and have the monitor relay between this socket and the client."""
        if self._head_sent or self.ended:
            raise OSError("the response has already begun")
        message = _pack(kind, END, 0, self._request, count, len(strings), 0, 0) + strings
        self._send(message, descriptor=monitors_end.fileno())
        self.ended = True

    def _declare_length(self, length: int) -> int:
        """Spare a body that takes several messages from chunking. Returns the length to send."""
        headers = headers_of(self._strings)
        if declared := headers.get(b"content-length"):
            return int(declared) if declared.isdigit() else length
        if b"transfer-encoding" not in headers and self._status not in (204, 304):
            self._strings += b"Content-Length\0%d\0" % length
            self._count += 2
        return length

    def _next_message(self, flags: int, cpu: int, wall: int) -> bytes:
        """What goes in front of body bytes: the head the first time."""
        if self._head_sent:
            return _pack(BODY, flags, 0, self._request, 0, 0, cpu, wall)
        self._head_sent = True
        strings = self._strings
        flags |= PLAIN  # WSGI and ASGI leave all framing to the server.
        return (
            _pack(HEAD, flags, self._status, self._request, self._count, len(strings), cpu, wall)
            + strings
        )

    def _message(self, kind: int, count: int, strings: bytes) -> bytes:
        return _pack(kind, 0, 0, self._request, count, len(strings), 0, 0) + strings

    def _send(
        self, message: bytes, body: bytes | memoryview = b"", descriptor: int | None = None
    ) -> None:
        try:
            wire.send(self._channel, message, body, descriptor)
        except ConnectionError:
            raise ClientGoneError from None
