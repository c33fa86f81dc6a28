"""One response: PEP 3333's `start_response` and `write`, as messages to the monitor."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from itertools import chain
from socket import socket
from typing import Any

from refork import wire
from refork.files import FileWrapper, Span
from refork.flow import ClientGoneError, Flow
from refork.head import KNOWN_STATUSES, encode, headers_of, parse_status
from refork.wire import (
    ABORT,
    BODY,
    END,
    EXTEND,
    FILE,
    GARBAGE,
    HEAD,
    HEADER,
    HIJACK,
    HINTS,
    MAX_NUMBER,
    MAX_PAYLOAD,
    TooLongError,
)

Headers = list[tuple[str, str]]

_pack = HEADER.pack
# Iterating over these runs no code of the app's, so joining their chunks delays none of them.
_IN_MEMORY: tuple[type, ...] = (type(iter([])), type(iter(())))


class Response:
    """Holds back the response's last message, so that `end` can put DONE on the same one."""

    __slots__ = (
        "_channel", "_count", "_failed", "_flow", "_head_sent", "_last_chunk", "_request",
        "_status", "_streaming", "_strings", "ended",
    )  # fmt: skip

    def __init__(self, channel: socket, flow: Flow, request: int) -> None:
        self._channel = channel
        self._flow = flow
        self._request = request
        self._status = self._count = 0
        self._strings = self._last_chunk = b""
        self._head_sent = self._streaming = self._failed = self.ended = False

    def start_response(
        self, status: str, headers: Headers, exc_info: Any = None
    ) -> Callable[[bytes], None]:
        if exc_info:
            try:
                if self._head_sent:
                    raise exc_info[1].with_traceback(exc_info[2])
            finally:
                exc_info = None
        elif self._status:
            raise RuntimeError("start_response was called twice, without exc_info")
        code, reason = KNOWN_STATUSES.get(status) or parse_status(status)
        fields = [reason]
        for name, value in headers:
            fields += name, value
        fields.append("")
        self._strings = encode(fields)
        self._count = len(fields) - 1
        self._status = code
        return self.write

    def write(self, data: bytes) -> None:
        if not isinstance(data, bytes | bytearray | memoryview):
            raise TypeError(f"a WSGI body is made of bytes, not {type(data).__name__}")
        if self.ended:
            raise ClientGoneError
        self._open_stream()
        rest = memoryview(data).cast("B")
        while True:
            room = MAX_PAYLOAD if self._head_sent else MAX_PAYLOAD - len(self._strings)
            size = self._flow.take(self._request, min(len(rest), room))
            if size or not self._head_sent:
                self._send_body(rest[:size])
            if not (rest := rest[size:]):
                return

    def early_hints(self, headers: Headers) -> None:
        """`wsgi.early_hints`: send these headers in a 103 response."""
        if not (self._head_sent or self.ended):
            texts: Iterable[str | bytes] = chain(*headers, [""])
            fields = [text.decode("latin-1") if isinstance(text, bytes) else text for text in texts]
            with suppress(TooLongError):  # The response is as good without them.
                self._send(self._message(HINTS, len(fields) - 1, encode(fields)))

    def hijack(self, monitors_end: socket) -> None:
        """End the response, and have the monitor relay between this socket and the client."""
        if self._head_sent or self.ended:
            raise OSError("the response has already begun")
        self._send(
            _pack(HIJACK, END, 0, self._request, 0, 0, 0, 0), descriptor=monitors_end.fileno()
        )
        self.ended = True

    def extend_deadline(self, seconds: float) -> None:
        """`refork.extend_deadline`: give this request more time."""
        if not seconds >= 0:
            raise ValueError(f"cannot extend a deadline by {seconds} seconds")
        milliseconds = int(min(seconds * 1000, MAX_NUMBER))
        self._send(_pack(EXTEND, 0, 0, self._request, 0, 0, milliseconds, 0))

    def report_gc_time(self, microseconds: int) -> None:
        self._send(_pack(GARBAGE, 0, 0, self._request, 0, 0, microseconds, 0))

    def send_body(self, body: Iterable[bytes]) -> None:
        if type(body) is list:
            self._send_chunks(body)
        elif type(chunks := iter(body)) in _IN_MEMORY:
            self._send_chunks(list(chunks))
        elif type(body) is FileWrapper and (span := body.span()):
            self._send_file(span)
        else:
            for chunk in chunks:
                if chunk or self._head_sent:
                    self.write(chunk)
                else:
                    self._open_flow()
                    self._flow.take(self._request, 0)
        if not (self._status or self.ended):
            raise RuntimeError("the app returned without calling start_response")

    def fail(self) -> None:
        self._failed = True

    def end(self, flags: int, cpu: int = 0, wall: int = 0) -> None:
        """Send the last of the response. If that is already out, only `flags` are new.

        Raises TooLongError if its head does not fit the channel, after ending it as a failure.
        """
        ended, head_sent = self.ended, self._head_sent
        if ended:
            message = _pack(BODY, flags, 0, self._request, 0, 0, cpu, wall)
        elif self._failed:
            message = _pack(ABORT, flags | END, 0, self._request, 0, 0, cpu, wall)
        else:
            message = self._next_message(flags | END, cpu, wall) + self._last_chunk
        self.ended = True
        if self._streaming:
            self._flow.close(self._request)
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

    def _end_in_pieces(self, flags: int, cpu: int, wall: int) -> None:
        if self._last_chunk and not self._head_sent:
            self._declare_length(len(self._last_chunk))
        try:
            self._send_body(memoryview(self._last_chunk))
        except TooLongError:
            self._send(_pack(ABORT, flags, 0, self._request, 0, 0, cpu, wall))
            raise
        self._send(_pack(BODY, flags, 0, self._request, 0, 0, cpu, wall))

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

    def _send_chunks(self, chunks: list[bytes]) -> None:
        size = 0
        for chunk in chunks:
            size += len(chunk)
        if self._streaming or size > MAX_PAYLOAD - len(self._strings) or size > self._flow.window:
            if not self._head_sent:
                self._declare_length(size)
            for chunk in chunks:
                self.write(chunk)
            return
        try:
            self._last_chunk = b"".join(chunks)
        except TypeError as error:
            raise TypeError(f"a WSGI body is an iterable of bytes: {error}") from None

    def _send_file(self, span: Span) -> None:
        length = span.length
        if not self._head_sent:
            length = min(length, self._declare_length(length))
            self.write(b"")
        message = self._message(FILE, 2, b"%d\0%d\0" % (span.offset, length))
        self._send(message, descriptor=span.descriptor)

    def _declare_length(self, length: int) -> int:
        """Spare a body that takes several messages from chunking. Returns the length to send."""
        headers = headers_of(self._strings)
        if declared := headers.get(b"content-length"):
            return int(declared) if declared.isdigit() else length
        if b"transfer-encoding" not in headers and self._status not in (204, 304):
            self._strings += b"Content-Length\0%d\0" % length
            self._count += 2
        return length

    def _open_stream(self) -> None:
        if not self._status:
            raise RuntimeError("the app gave a body before calling start_response")
        self._open_flow()

    def _open_flow(self) -> None:
        if not self._streaming:
            self._streaming = True
            self._flow.open(self._request)

    def _next_message(self, flags: int, cpu: int, wall: int) -> bytes:
        """What goes in front of body bytes: the head the first time."""
        if self._head_sent:
            return _pack(BODY, flags, 0, self._request, 0, 0, cpu, wall)
        self._head_sent = True
        strings = self._strings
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
