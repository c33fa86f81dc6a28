"""One WSGI response: PEP 3333's `start_response` and `write`."""

from collections.abc import Callable, Iterable
from itertools import chain
from socket import socket
from typing import Any

from refork.files import FileWrapper
from refork.flow import ClientGoneError, Flow
from refork.head import KNOWN_STATUSES, encode, parse_status
from refork.reply import Reply
from refork.wire import HIJACK, MAX_PAYLOAD

Headers = list[tuple[str, str]]

# Iterating over these runs no code of the app's, so joining their chunks delays none of them.
_IN_MEMORY: tuple[type, ...] = (type(iter([])), type(iter(())))


class Response(Reply):
    __slots__ = ("_flow",)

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
            size = self._flow.take(self._request, min(len(rest), self._room()))
            if size or not self._head_sent:
                self._send_body(rest[:size])
            if not (rest := rest[size:]):
                return

    def early_hints(self, headers: Headers) -> None:
        """`wsgi.early_hints`: send these headers in a 103 response."""
        texts: Iterable[str | bytes] = chain(*headers, [""])
        fields = [text.decode("latin-1") if isinstance(text, bytes) else text for text in texts]
        self._send_hints(len(fields) - 1, encode(fields))

    def hijack(self, monitors_end: socket) -> None:
        self._hand_over(HIJACK, monitors_end, 0, b"")

    def send_body(self, body: Iterable[bytes]) -> None:
        if type(body) is list:
            self._send_chunks(body)
        elif type(chunks := iter(body)) in _IN_MEMORY:
            self._send_chunks(list(chunks))
        elif type(body) is FileWrapper and (span := body.span()):
            self._open_stream()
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

    def _open_stream(self) -> None:
        if not self._status:
            raise RuntimeError("the app gave a body before calling start_response")
        self._open_flow()

    def _open_flow(self) -> None:
        if not self._streaming:
            self._streaming = True
            self._flow.open(self._request)

    def _close_stream(self) -> None:
        self._flow.close(self._request)
