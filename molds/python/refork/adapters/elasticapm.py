"""Elastic APM: it starts its threads again in a fork, but keeps what the parent has yet to send."""

from collections.abc import Iterator
from queue import Queue
from threading import Event, Lock
from typing import Any
from urllib.parse import urlsplit

from refork.adapters import Adapter, Holding, LiveThread

_CLIENT = "elasticapm.base.Client"
_CONNECTION = "urllib3.connection.HTTPConnection"
_PORTS = {"http": 80, "https": 443}


class ElasticApm(Adapter):
    versions = ("6.10", "7")
    distribution = "elastic-apm"
    classes = (_CLIENT, _CONNECTION)

    def in_child(self) -> None:
        self.each(_CLIENT, _forget_unsent)
        for connection in self._connections():
            connection.close()

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        for thread in threads:
            if thread.python and thread.name.startswith("eapm "):
                is_sending = any(call.startswith("urllib3.") for call in thread.calls)
                yield thread.holding("passing" if is_sending and self.promoting else "safe")
        # An export may have ended only after urllib3's adapter closed what was idle.
        for connection in self._connections():
            if socket := connection.sock:
                yield Holding("descriptor", socket.fileno(), "safe")

    def _connections(self) -> list[Any]:
        urls = [urlsplit(client.config.server_url) for client in self.instances(_CLIENT)]
        servers = [(url.hostname, url.port or _PORTS.get(url.scheme)) for url in urls]
        return [each for each in self.instances(_CONNECTION) if (each.host, each.port) in servers]


def _forget_unsent(client: Any) -> None:
    transport = client._transport
    # With new locks, in case another thread held one.
    Queue.__init__(transport._event_queue, transport._event_queue.maxsize)
    transport._flushed, client._thread_starter_lock = Event(), Lock()
    for metrics in client.metrics._metricsets.values():
        metrics._lock = Lock()
        for _ in metrics.collect():  # Which empties its counters.
            pass
