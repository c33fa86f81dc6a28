"""A client of HTTP/2 that shows each stream as it is, and never retries."""

import http.client
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from h2 import events
from h2.config import H2Configuration
from h2.connection import H2Connection
from h2.errors import ErrorCodes
from h2.settings import SettingCodes
from hyperframe.frame import GoAwayFrame

from . import tls
from .client import Response, connect

Fields = Mapping[str, str] | Iterable[tuple[str, str]]


class StreamResetError(ConnectionError):
    pass


@dataclass
class Stream:
    id: int
    # Whether the client gives back the window that the body takes.
    is_read: bool
    interim: list[dict[str, str]] = field(default_factory=list)
    head: list[tuple[str, str]] = field(default_factory=list)
    body: bytearray = field(default_factory=bytearray)
    has_ended: bool = False
    reset: int | None = None


class H2Client:
    """It reads only inside `wait`. On a plain address it speaks by prior knowledge."""

    def __init__(self, address: str, window: int = 65_535) -> None:
        self.address, self.socket = address, connect(address, protocol="h2")
        self.protocol = H2Connection(
            H2Configuration(
                header_encoding="latin-1",
                validate_outbound_headers=False,
                normalize_outbound_headers=False,
            )
        )
        self.streams: dict[int, Stream] = {}
        self.goaways: list[GoAwayFrame] = []
        self.is_open, self._pongs = True, 0
        self.protocol.initiate_connection()
        self.protocol.update_settings({SettingCodes.INITIAL_WINDOW_SIZE: window})
        self.protocol.increment_flow_control_window(1 << 30)
        self.flush()

    def open(
        self,
        path: str,
        method: str = "GET",
        headers: Fields = (),
        *,
        end: bool = True,
        is_read: bool = True,
    ) -> Stream:
        stream = Stream(self.protocol.get_next_available_stream_id(), is_read)
        self.streams[stream.id] = stream
        authority = self.address.removeprefix(tls.SCHEME)
        scheme = "http" if authority == self.address else "https"
        head = [
            (":method", method),
            (":scheme", scheme),
            (":authority", authority),
            (":path", path),
        ]
        pairs = headers.items() if isinstance(headers, Mapping) else headers
        head += [(name.lower(), value) for name, value in pairs]
        self.protocol.send_headers(stream.id, head, end_stream=end)
        self.flush()
        return stream

    def send(self, stream: Stream, data: bytes, end: bool = True) -> None:
        """Stops if the server has answered and wants no more."""

        def room() -> int:
            return min(self.protocol.local_flow_control_window(stream.id), 16_384)

        at = 0
        while at < len(data):
            self.wait(lambda: stream.reset is not None or room())
            if stream.reset is not None:
                return
            piece = data[at : at + room()]
            self.protocol.send_data(stream.id, piece)
            self.flush()
            at += len(piece)
        if end:
            self.protocol.end_stream(stream.id)
            self.flush()

    def cancel(self, stream: Stream) -> None:
        self.protocol.reset_stream(stream.id, ErrorCodes.CANCEL)
        self.flush()

    def response(self, stream: Stream) -> Response:
        if not stream.is_read and not stream.has_ended and stream.reset is None:
            self.protocol.increment_flow_control_window(1 << 20, stream.id)
            self.flush()
        stream.is_read = True
        self.wait(lambda: stream.has_ended or stream.reset is not None)
        if not stream.has_ended:
            raise StreamResetError(stream.reset)
        headers = http.client.HTTPMessage()
        for name, value in stream.head[1:]:
            headers[name] = value
        return Response(int(stream.head[0][1]), "", headers, bytes(stream.body))

    def request(
        self, method: str, path: str, body: bytes | None = None, headers: Fields = ()
    ) -> Response:
        stream = self.open(path, method, headers, end=body is None)
        if body is not None:
            self.send(stream, body)
        return self.response(stream)

    def get(self, path: str = "/", headers: Fields = ()) -> Response:
        return self.request("GET", path, None, headers)

    def post(self, path: str = "/", body: bytes = b"", headers: Fields = ()) -> Response:
        return self.request("POST", path, body, headers)

    def ping(self) -> None:
        """Returns once the server has read all that was sent before."""
        pongs = self._pongs
        self.protocol.ping(bytes(8))
        self.flush()
        self.wait(lambda: self._pongs > pongs)

    def wait(self, condition: Callable[[], Any]) -> None:
        while not condition():
            if not self.is_open:
                raise EOFError(f"the connection ended, after {self.goaways}")
            data = self.socket.recv(1 << 16)
            self.is_open = bool(data)
            self._receive(data)

    def flush(self) -> None:
        if data := self.protocol.data_to_send():
            self.socket.sendall(data)

    def _receive(self, data: bytes) -> None:
        # The library takes any GOAWAY for the end, and a graceful one is not.
        self.protocol.incoming_buffer.add_data(data)
        self.protocol.incoming_buffer.max_frame_size = self.protocol.max_inbound_frame_size
        for frame in self.protocol.incoming_buffer:
            if isinstance(frame, GoAwayFrame):
                self.goaways.append(frame)
            else:
                for event in self.protocol._receive_frame(frame):
                    self._note(event)
        try:
            self.flush()
        except ConnectionError:
            if not self.goaways:
                raise

    def _note(self, event: Any) -> None:
        self._pongs += isinstance(event, events.PingAckReceived)
        if not (stream := self.streams.get(getattr(event, "stream_id", 0))):
            return
        match type(event):
            case events.InformationalResponseReceived:
                stream.interim.append(dict(event.headers))
            case events.ResponseReceived:
                stream.head = event.headers
            case events.DataReceived:
                stream.body += event.data
                if stream.is_read:
                    self.protocol.acknowledge_received_data(event.flow_controlled_length, stream.id)
            case events.StreamEnded:
                stream.has_ended = True
            case events.StreamReset:
                stream.reset = event.error_code

    def close(self) -> None:
        self.socket.close()

    def __enter__(self) -> "H2Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
