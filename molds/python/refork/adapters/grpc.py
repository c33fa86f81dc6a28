"""grpcio: an import starts nothing. The first channel starts threads that outlast its `close`."""

from collections.abc import Iterator

from refork.adapters import Adapter, Holding, LiveThread

_THREADS = ("event_engine", "grpc_global_tim", "lifeguard")
_ADVICE = (
    "A gRPC channel cannot be handed to a fork. "
    "Make channels on first use, and export OpenTelemetry's data over HTTP."
)


class Grpc(Adapter):
    versions = ("1", "2")
    _started_at_boot = False

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        own = [thread for thread in threads if _is_grpcs(thread)]
        if not self.inheritance.has_forked():
            self._started_at_boot = bool(own)
        # With a channel from the boot, a worker has these only if gRPC restarts them at a fork.
        if not self._started_at_boot:
            # Also if a hook made the channel, which would otherwise excuse them.
            yield from (thread.holding("unsafe", _ADVICE) for thread in own)

    def ends_at_exit(self, thread: LiveThread) -> bool:
        return _is_grpcs(thread)


def _is_grpcs(thread: LiveThread) -> bool:
    return not thread.python and thread.name in _THREADS
