"""pymemcache: a fork closes its copy of each connection, and opens another on demand.

The worker keeps its own, since a client has no lock that would tell whether a thread is using it.
"""

from collections.abc import Iterator

from refork.adapters import Adapter, Holding, LiveThread

_CLIENT = "pymemcache.client.base.Client"


class Pymemcache(Adapter):
    versions = ("3", "5")
    classes = (_CLIENT,)

    def in_child(self) -> None:
        self.each(_CLIENT, lambda client: client.close())

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        sockets = [client.sock for client in self.instances(_CLIENT)]
        return (Holding("descriptor", socket.fileno(), "safe") for socket in sockets if socket)
