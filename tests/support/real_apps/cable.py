"""A client of one Action Cable channel."""

import contextlib
import json
import time
from collections.abc import Iterator
from typing import Any

from websockets.sync.client import ClientConnection, connect

from .. import PATIENCE
from .visitor import require


class Subscription:
    def __init__(self, socket: ClientConnection) -> None:
        self._socket = socket

    def frame(self) -> dict[str, Any]:
        """The next one that is no ping."""
        deadline = time.monotonic() + PATIENCE
        while True:
            frame: dict[str, Any] = json.loads(self._socket.recv(deadline - time.monotonic()))
            if frame.get("type") != "ping":
                return frame

    def broadcast(self) -> dict[str, str]:
        frame = self.frame()
        require("message" in frame, f"Action Cable sent {frame} in place of a broadcast")
        message: dict[str, str] = frame["message"]
        return message


@contextlib.contextmanager
def subscribed(address: str, channel: str, **params: str) -> Iterator[Subscription]:
    # As through a proxy that ends TLS.
    origin = {"Origin": f"https://{address}"}
    with connect(
        f"ws://{address}/cable",
        additional_headers=origin,
        proxy=None,
        open_timeout=PATIENCE,
        ping_interval=None,
        max_queue=None,
    ) as socket:
        subscription = Subscription(socket)
        require(subscription.frame() == {"type": "welcome"}, "Action Cable sent no welcome")
        identifier = json.dumps({"channel": channel, **params})
        socket.send(json.dumps({"command": "subscribe", "identifier": identifier}))
        answer = subscription.frame()
        require(answer.get("type") == "confirm_subscription", f"{channel} answered {answer}")
        yield subscription
