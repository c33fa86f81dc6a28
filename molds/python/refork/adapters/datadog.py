"""Datadog's DogStatsd: it starts its threads again at a fork, but sends nothing at an exit."""

from collections.abc import Iterator
from typing import Any

from refork.adapters import Adapter, Holding, LiveThread

_CLIENT = "datadog.dogstatsd.base.DogStatsd"


class DogStatsd(Adapter):
    versions = ("0.50", "1")
    distribution = "datadog"
    classes = (_CLIENT,)

    def before_fork(self) -> None:
        self.each(_CLIENT, _flush)

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        clients = self.instances(_CLIENT)
        own = [thread for each in clients for thread in (each._flush_thread, each._sender_thread)]
        return (each.holding("safe") for each in threads if each.python and each.python in own)

    def after_exit_handlers(self) -> None:
        self.each(_CLIENT, _flush)


def _flush(client: Any) -> None:
    client.flush_aggregated_metrics()
    client.wait_for_pending()
