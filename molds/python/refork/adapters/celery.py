"""Celery's Redis result backend: a fork subscribes to results on a connection of its own.

The worker keeps its connection, since one of its threads may be waiting for a result.
"""

from collections.abc import Iterator
from typing import Any

from refork.adapters import Adapter, Holding, LiveThread

_CONSUMER = "celery.backends.redis.ResultConsumer"


class RedisResults(Adapter):
    versions = ("5", "6")
    classes = (_CONSUMER,)

    def in_child(self) -> None:
        self.each(_CONSUMER, _disconnect)

    def in_worker(self) -> None:
        self.each(_CONSUMER, _subscribe_again)

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        for consumer in self.instances(_CONSUMER):
            connection = getattr(consumer._pubsub, "connection", None)
            if socket := getattr(connection, "_sock", None):
                yield Holding("descriptor", socket.fileno(), "safe")


def _disconnect(consumer: Any) -> None:
    if hasattr(consumer, "_reset_sync"):
        consumer._reset_sync()
    if (pubsub := consumer._pubsub) is None:
        return
    # redis-py shuts a socket down only in the process that opened it.
    if not consumer.subscribed_to:
        consumer._pubsub = None
        pubsub.close()
    elif pubsub.connection:
        # On its next connection it subscribes again: leave out what Celery is done with.
        for channel in pubsub.pending_unsubscribe_channels:
            pubsub.channels.pop(channel, None)
        pubsub.connection.disconnect()


def _subscribe_again(consumer: Any) -> None:
    """Now, since a wait asks for a result once and then only listens."""
    if connection := getattr(consumer._pubsub, "connection", None):
        connection.connect()
