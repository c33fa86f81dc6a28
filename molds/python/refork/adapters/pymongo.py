"""PyMongo: at a fork a client drops its servers, and finds them on demand with new threads."""

from collections.abc import Iterator
from time import monotonic, sleep
from typing import Any

from refork.adapters import Adapter, Holding, LiveThread

_CLIENT = "pymongo.synchronous.mongo_client.MongoClient"
_CONNECTION = "pymongo.synchronous.pool.Connection"
_DISCOVERY_SECONDS = 1


class PyMongo(Adapter):
    versions = ("4.14", "5")
    classes = (_CLIENT, _CONNECTION)

    def before_fork(self) -> None:
        """A monitor starts one more thread once it has heard from its server. If that came after
        the boot's report, nobody would have vouched for it."""
        deadline = monotonic() + _DISCOVERY_SECONDS
        while any(map(_is_discovering, self.instances(_CLIENT))) and monotonic() < deadline:
            sleep(0.005)

    def in_child(self) -> None:
        # The parent's monitors still refer to theirs, so nothing else would close them.
        self.each(_CONNECTION, lambda connection: connection._close_conn())
        self.each(_CLIENT, _forget_parent)

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        for thread in filter(self.ends_at_exit, threads):
            # Its socket cannot be vouched for yet.
            is_connecting = "pymongo.synchronous.pool.connect" in thread.calls
            yield thread.holding("passing" if is_connecting and self.promoting else "safe")
        for connection in self.instances(_CONNECTION):
            # A monitor's is in use for as long as it lives.
            if not connection.closed and (connection.is_sdam or not connection.active):
                yield Holding("descriptor", connection.conn.fileno(), "safe")

    def ends_at_exit(self, thread: LiveThread) -> bool:
        return thread.name.startswith("pymongo_")


def _is_discovering(client: Any) -> bool:
    topology = vars(client).get("_topology")
    if not (topology and topology._opened):
        return False
    for server in list(topology._servers.values()):
        found, monitor = server.description, server._monitor
        if not (found.is_server_type_known or found.error):
            return True
        if found.topology_version and monitor._stream:
            thread = monitor._rtt_monitor._executor._thread
            if not (thread and thread.is_alive()):
                return True
    return False


def _forget_parent(client: Any) -> None:
    """Or it would warn, in each worker, that it was opened before a fork."""
    if topology := vars(client).get("_topology"):
        topology._pid = None
