"""A server that echoes requests, for HTTP clients that keep their connections."""

import json
import threading

from .. import PATIENCE
from .base import Mock, Reply, Request


class Echo(Mock):
    """Answers with the request's `method`, `path`, `body` and `connection` number, as JSON.

    A request whose path starts with /held gets its answer only after `release`.
    """

    def __init__(self) -> None:
        self.requests: list[Request] = []
        self._released = threading.Event()
        super().__init__()

    def answer(self, request: Request) -> Reply:
        self.requests.append(request)
        if request.path.startswith("/held"):
            self._released.wait(2 * PATIENCE)
        echo = {
            "method": request.method,
            "path": request.path,
            "body": request.body.decode(errors="replace"),
            "connection": request.connection,
        }
        return Reply(200, json.dumps(echo).encode(), {"Content-Type": "application/json"})

    def release(self) -> None:
        self._released.set()

    def close(self) -> None:
        self.release()
        super().close()
