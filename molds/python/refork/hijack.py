"""`gunicorn.socket`, from which websocket libraries take over the connection."""

from contextlib import suppress
from socket import SHUT_RDWR, socket, socketpair
from threading import Lock
from typing import Any

from refork.response import Response


class Hijack:
    """One end of a socket pair, whose other end the monitor relays to the client."""

    def __init__(self, response: Response) -> None:
        self._response = response
        self._opening = Lock()
        self.taken: socket | None = None

    def open(self) -> socket:
        with self._opening:
            if not self.taken:
                ours, monitors = socketpair()
                with monitors:
                    # Whatever default timeout the app has set.
                    ours.setblocking(True)
                    self._response.hijack(monitors)
                self.taken = ours
            return self.taken

    def close(self) -> None:
        """The connection ends with its request, as under gunicorn."""
        if self.taken:
            # Unlike a close, this wakes a thread that is still reading.
            with suppress(OSError):
                self.taken.shutdown(SHUT_RDWR)
            self.taken.close()


class ClientSocket:
    """Hijacks the connection at its first use. An app that leaves it alone answers as usual."""

    def __init__(self, hijack: Hijack) -> None:
        self._hijack = hijack

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(socket, name):
            raise AttributeError(f"a socket has no attribute {name!r}")
        return getattr(self._hijack.open(), name)
