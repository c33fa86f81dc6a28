"""One websocket's `receive` and `send`. The monitor does the framing, and relays whole messages."""

import asyncio
import socket
from collections import deque
from struct import Struct
from typing import Any

from refork.asgi.exchange import Exchange, Message
from refork.flow import ClientGoneError
from refork.head import encode_pairs
from refork.wire import WEBSOCKET

_PREFIX = Struct("<BI")
_TEXT, _BINARY, _CLOSE = b"TBC"
_NORMAL, _ABNORMAL, _FAILED = 1000, 1006, 1011
# Messages that wait for the app, or bytes of them, at which the client is no longer read.
_MOST_WAITING, _MOST_WAITING_BYTES = 32, 1 << 20
_TURN = 16
_DENIAL = ("websocket.http.response.start", "websocket.http.response.body")


class Websocket(Exchange, asyncio.Protocol):
    """Until it is accepted, it is a request like any other, and can be answered like one."""

    transport: asyncio.Transport | None = None

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._has_connected = self._is_full = False
        self._unparsed = bytearray()
        self._waiting: deque[tuple[int, bytes]] = deque()
        self._waiting_bytes = 0
        self._farewell = _ABNORMAL, ""

    async def receive(self) -> Message:
        if not self._has_connected:
            self._has_connected = True
            return {"type": "websocket.connect"}
        while not self._waiting:
            if self.is_gone or (self.ended and not self.transport):
                code, reason = self._farewell
                return {"type": "websocket.disconnect", "code": code, "reason": reason}
            await self._changed()
        kind, payload = self._waiting.popleft()
        self._waiting_bytes -= len(payload)
        if not self._waiting and self.transport and not self.is_gone:
            self.transport.resume_reading()
        if kind == _TEXT:
            return {"type": "websocket.receive", "text": payload.decode()}
        return {"type": "websocket.receive", "bytes": payload}

    async def send(self, message: Message) -> None:
        kind = message["type"]
        if kind in _DENIAL and not self.transport:
            await super().send({**message, "type": kind.removeprefix("websocket.")})
        elif kind == "websocket.close" and self.transport:
            self._close(message.get("code") or _NORMAL, message.get("reason") or "")
        elif kind == "websocket.close" and not self._status:
            await super().send({"type": "http.response.start", "status": 403})
            await super().send({"type": "http.response.body"})
        elif self.is_gone:
            raise ClientGoneError
        elif kind == "websocket.send" and self.transport:
            await self._send_message(message.get("bytes"), message.get("text"))
        elif kind == "websocket.accept" and not (self._status or self.transport):
            await self._accept(message)
        else:
            raise RuntimeError(f"the ASGI message {kind!r} is out of place in this websocket")

    def close(self) -> None:
        super().close()
        self._close(_FAILED if self._failed else _NORMAL, "")

    async def _accept(self, message: Message) -> None:
        fields = [field for pair in message.get("headers") or () for field in pair]
        if subprotocol := message.get("subprotocol"):
            fields += b"sec-websocket-protocol", subprotocol.encode()
        strings = encode_pairs([*fields, b""])
        ours, monitors = socket.socketpair()
        with monitors:
            await self.task.get_loop().create_unix_connection(lambda: self, sock=ours)
            self._hand_over(WEBSOCKET, monitors, len(fields), strings)
        self._settle(self, False)

    async def _send_message(self, data: bytes | None, text: str | None) -> None:
        if data is not None:
            self._write_message(
                _BINARY, memoryview(data).tobytes() if type(data) is not bytes else data
            )
        elif text is not None:
            self._write_message(_TEXT, text.encode())
        else:
            raise ValueError("websocket.send needs `bytes` or `text`")
        self._sends += 1
        if not self._sends % _TURN:
            await asyncio.sleep(0)
        while self._is_full and not self.is_gone:
            await self._changed()

    def _write_message(self, kind: int, payload: bytes) -> None:
        assert self.transport
        self.transport.write(_PREFIX.pack(kind, len(payload)) + payload)

    def _close(self, code: int, reason: str) -> None:
        if self.transport and not self.is_gone:
            self._write_message(_CLOSE, code.to_bytes(2, "big") + reason.encode())
            self._end_with(code, reason)

    def _end_with(self, code: int, reason: str) -> None:
        assert self.transport
        self._farewell = code, reason
        self.transport.close()
        self.lose_client()

    # What the transport calls.

    def connection_made(self, transport: Any) -> None:
        self.transport = transport

    def connection_lost(self, _error: Exception | None) -> None:
        self.lose_client()

    def pause_writing(self) -> None:
        self._is_full = True

    def resume_writing(self) -> None:
        self._is_full = False
        self.wake()

    def data_received(self, data: bytes) -> None:
        unparsed = self._unparsed
        unparsed += data
        while len(unparsed) >= _PREFIX.size:
            kind, length = _PREFIX.unpack_from(unparsed)
            if len(unparsed) < (end := _PREFIX.size + length):
                break
            payload = bytes(unparsed[_PREFIX.size : end])
            del unparsed[:end]
            if kind == _CLOSE:
                self._end_with(int.from_bytes(payload[:2], "big"), payload[2:].decode())
                return
            self._waiting.append((kind, payload))
            self._waiting_bytes += length
        if len(self._waiting) >= _MOST_WAITING or self._waiting_bytes >= _MOST_WAITING_BYTES:
            assert self.transport
            self.transport.pause_reading()
        self.wake()
