"""Stands in for the collectors of New Relic, Elastic APM and Datadog, and counts marked events."""

import json
import re
import socketserver
import threading
import zlib
from collections import Counter

from .base import Mock, Reply, Request

_ANY_HEADER = zlib.MAX_WBITS + 32


class Collector(Mock):
    """An event is marked by a text such as `mark-17-`. DogStatsD's go to `datagram_port`."""

    def __init__(self) -> None:
        self._bodies: list[bytes] = []
        bodies = self._bodies

        class Datagrams(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                bodies.append(self.request[0])

        self._datagrams = socketserver.UDPServer((self.host, 0), Datagrams)
        self.datagram_port = self._datagrams.server_address[1]
        threading.Thread(target=self._datagrams.serve_forever, args=(0.05,), daemon=True).start()
        super().__init__()

    def marks(self) -> Counter[int]:
        return Counter(map(int, re.findall(rb"mark-(\d+)-", b" ".join(self._bodies))))

    def answer(self, request: Request) -> Reply:
        is_packed = request.body and request.headers["Content-Encoding"] in ("gzip", "deflate")
        self._bodies.append(
            zlib.decompress(request.body, _ANY_HEADER) if is_packed else request.body
        )
        for_new_relic = {
            "preconnect": {"redirect_host": self.host},
            "connect": {"agent_run_id": str(request.connection)},
            "get_agent_commands": [],
        }
        method = request.query.get("method")
        body = {"return_value": for_new_relic.get(method)} if method else {}
        return Reply(200, json.dumps(body).encode(), {"Content-Type": "application/json"})

    def close(self) -> None:
        self._datagrams.shutdown()
        self._datagrams.server_close()
        super().close()
