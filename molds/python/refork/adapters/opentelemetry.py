"""OpenTelemetry's SDK: what a worker has measured is exported by that worker alone.

The SDK restarts its threads at a fork, and drops the spans and logs that it has queued. It keeps
its metrics, which every fork would export again as its own.
"""

from collections.abc import Iterator
from threading import Lock
from typing import Any

from refork.adapters import Adapter, Holding, LiveThread

_METRICS = "opentelemetry.sdk.metrics._internal"
_PROVIDER = f"{_METRICS}.MeterProvider"
_READER = f"{_METRICS}.export.PeriodicExportingMetricReader"
_CONSUMER = f"{_METRICS}.measurement_consumer.SynchronousMeasurementConsumer"
_BATCHES = "opentelemetry.sdk._shared_internal.BatchProcessor"
_EXPORT_SECONDS = 1.0


class _Exporting(Adapter):
    """Holds the exporting threads still while the monitor looks, so that none has a connection."""

    distribution = "opentelemetry-sdk"
    exporting_class: str
    thread_attribute: str

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._paused: list[Any] = []
        self._exporting = False

    def before_fork(self) -> None:
        if self.promoting:
            self.each(self.exporting_class, self._pause)

    def after_fork_in_parent(self) -> None:
        self._exporting = False
        while self._paused:
            self._paused.pop().release()

    def in_child(self) -> None:
        self._paused, self._exporting = [], False

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        own = [getattr(one, self.thread_attribute) for one in self.instances(self.exporting_class)]
        yield from (each.holding("safe") for each in threads if each.python and each.python in own)
        if self._exporting:
            yield Holding("library", verdict="passing", name="an export is in progress")

    def _pause(self, owner: Any) -> None:
        if owner._export_lock.acquire(timeout=_EXPORT_SECONDS):
            self._paused.append(owner._export_lock)
            _disconnect(owner._exporter)
        else:
            self._exporting = True


class SpansAndLogs(_Exporting):
    versions = ("1.34", "2")
    classes = (_BATCHES,)
    exporting_class, thread_attribute = _BATCHES, "_worker_thread"

    def at_exit(self) -> None:
        # An app can turn the SDK's own exit handler off.
        self.each(_BATCHES, lambda batches: batches.force_flush())


class Metrics(_Exporting):
    versions = ("1.20", "2")
    classes = (_PROVIDER, _READER, _CONSUMER)
    exporting_class, thread_attribute = _READER, "_daemon_thread"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._held: list[Any] = []

    def at_each_fork(self) -> None:
        """The reader's thread is back at once in the child, and must not collect yet."""
        locks = [consumer._lock for consumer in self.instances(_CONSUMER)]
        self._held = [lock for lock in locks if lock.acquire(timeout=_EXPORT_SECONDS)]

    def after_each_fork(self) -> None:
        while self._held:
            self._held.pop().release()

    def in_mold(self) -> None:
        self.each(_CONSUMER, _forget_measurements)
        self._allow_collection()

    def in_worker(self) -> None:
        self._allow_collection()

    def at_exit(self) -> None:
        self.each(_PROVIDER, _flush_without_exit_handler)

    def _allow_collection(self) -> None:
        for reader in self.instances(_READER):
            reader._export_lock = Lock()
        # Each is locked: by `at_each_fork`, or by a collection that outlasted its wait.
        self._held = [each._lock for each in self.instances(_CONSUMER) if each._lock.locked()]
        self.after_each_fork()


class UnknownMetrics(Adapter):
    """Its thread comes back by itself, so nothing else would show what forks would count again."""

    distribution = Metrics.distribution
    versions = Metrics.versions
    classes = (_PROVIDER,)

    def understands_version(self) -> bool:
        return not super().understands_version()

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        if self.instances(_PROVIDER):
            advice = "Use version 1.20 or a later 1.x of opentelemetry-sdk"
            yield Holding(
                "library", None, "unsafe", "metrics that forks would export again", advice
            )


def _disconnect(exporter: Any) -> None:
    """An export may have ended only after urllib3's adapter closed what was idle."""
    if type(exporter).__module__.startswith("opentelemetry.exporter.otlp.proto.http."):
        client = getattr(exporter, "_client", None)
        (client._transport if client else exporter._session).close()


def _forget_measurements(consumer: Any) -> None:
    for storage in consumer._reader_storages.values():
        streams = storage._instrument_view_instrument_matches
        # A gauge is never added up, and the app may set it only once.
        for instrument in [each for each in streams if type(each).__name__ != "_Gauge"]:
            del streams[instrument]


def _flush_without_exit_handler(provider: Any) -> None:
    if provider._atexit_handler is None and not provider._shutdown:
        provider.force_flush()
