"""aiohttp: a client's idle connections are closed, and reopen on demand."""

from asyncio import get_running_loop
from typing import Any

from refork.adapters import Adapter

_CONNECTOR = "aiohttp.connector.BaseConnector"


class Aiohttp(Adapter):
    versions = ("3.8", "4")
    classes = (_CONNECTOR,)

    async def close_on_loop(self) -> None:
        self.each(_CONNECTOR, _close_idle)


def _close_idle(connector: Any) -> None:
    while connector._conns and connector._loop is get_running_loop():
        for protocol, _ in connector._conns.popitem()[1]:
            # Closing would wait for the peer's end of TLS.
            if protocol.transport:
                protocol.transport.abort()
