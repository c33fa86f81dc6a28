"""An OpenTelemetry collector for OTLP/HTTP with protobuf bodies, which totals as a backend does."""

import gzip
import threading
from collections import Counter
from collections.abc import Iterable
from typing import Any

from opentelemetry.proto.logs.v1.logs_pb2 import LogsData
from opentelemetry.proto.metrics.v1.metrics_pb2 import AGGREGATION_TEMPORALITY_DELTA, MetricsData
from opentelemetry.proto.trace.v1.trace_pb2 import TracesData

from .base import Mock, Reply, Request


class Otlp(Mock):
    """Give `url` to the SDK as OTEL_EXPORTER_OTLP_ENDPOINT.

    What arrives twice counts twice. Only a cumulative point replaces an earlier one, and only of
    its own series: the same resource, scope, attributes and start time.
    """

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._spans: list[str] = []
        self._logs: list[str] = []
        # By metric and then by series: the time of its last point, and its value.
        self._metrics: dict[str, dict[object, tuple[int, float]]] = {}
        super().__init__()

    def answer(self, request: Request) -> Reply:
        takers = {
            "/v1/traces": self._take_spans,
            "/v1/logs": self._take_logs,
            "/v1/metrics": self._take_metrics,
        }
        if request.path not in takers:
            return Reply(404)
        zipped = request.headers["Content-Encoding"] == "gzip"
        with self._lock:
            takers[request.path](gzip.decompress(request.body) if zipped else request.body)
        return Reply(200, b"", {"Content-Type": "application/x-protobuf"})

    def spans(self) -> Counter[str]:
        """How many have arrived, by name."""
        return Counter(self._spans.copy())

    def logs(self) -> Counter[str]:
        """How many records have arrived, by their text."""
        return Counter(self._logs.copy())

    def total(self, metric: str) -> float:
        """Over all processes and attributes: a counter's value, or a histogram's count."""
        with self._lock:
            return sum(value for _, value in self._metrics.get(metric, {}).values())

    def _take_spans(self, body: bytes) -> None:
        for resource in TracesData.FromString(body).resource_spans:
            self._spans += [span.name for scope in resource.scope_spans for span in scope.spans]

    def _take_logs(self, body: bytes) -> None:
        for resource in LogsData.FromString(body).resource_logs:
            for scope in resource.scope_logs:
                self._logs += [record.body.string_value for record in scope.log_records]

    def _take_metrics(self, body: bytes) -> None:
        for resource in MetricsData.FromString(body).resource_metrics:
            for scope in resource.scope_metrics:
                source = (_identity(resource.resource.attributes), scope.scope.name)
                for metric in scope.metrics:
                    self._take_metric(source, metric)

    def _take_metric(self, source: object, metric: Any) -> None:
        kind = metric.WhichOneof("data")
        if kind not in ("sum", "histogram", "exponential_histogram"):
            return
        data, series = getattr(metric, kind), self._metrics.setdefault(metric.name, {})
        for point in data.data_points:
            value = getattr(point, point.WhichOneof("value") if kind == "sum" else "count")
            key: object = (source, _identity(point.attributes), point.start_time_unix_nano)
            if data.aggregation_temporality == AGGREGATION_TEMPORALITY_DELTA:
                key = object()
            series[key] = max(series.get(key, (0, 0)), (point.time_unix_nano, value))


def _identity(attributes: Iterable[Any]) -> frozenset[bytes]:
    return frozenset(attribute.SerializeToString() for attribute in attributes)
