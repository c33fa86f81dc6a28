"""Sentry, OpenTelemetry and Prometheus, each started once as the app loads."""

import time

import prometheus_client
import sentry_sdk
from django.http import HttpResponse
from opentelemetry import metrics, trace
from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import BatchSpanProcessor
from prometheus_client.multiprocess import MultiProcessCollector

tracer = trace.get_tracer("shop")
meter = metrics.get_meter("shop")

DURATION = meter.create_histogram("http.server.request.duration", unit="s")
LATENCY = prometheus_client.Histogram("shop_request_seconds", "Time in Django", ["view"])
RUNNING = prometheus_client.Gauge("shop_running", "Requests in Django", multiprocess_mode="livesum")


def start():
    # The SDK drops what meets a full queue, under any server.
    sentry_sdk.init(
        release="shop@1", server_name="shop", traces_sample_rate=1.0, transport_queue_size=10_000
    )
    tracers = TracerProvider()
    tracers.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    trace.set_tracer_provider(tracers)
    metrics.set_meter_provider(MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter())]))


def measure_requests(get_response):
    def middleware(request):
        started = time.perf_counter()
        with (
            tracer.start_as_current_span(request.method, kind=trace.SpanKind.SERVER) as span,
            RUNNING.track_inprogress(),
        ):
            response = get_response(request)
            view = request.resolver_match.view_name if request.resolver_match else "unknown"
            span.update_name(f"{request.method} {view}")
        seconds = time.perf_counter() - started
        DURATION.record(seconds, {"view": view})
        LATENCY.labels(view).observe(seconds)
        return response

    return middleware


def prometheus(request):
    registry = prometheus_client.CollectorRegistry()
    MultiProcessCollector(registry)
    text = prometheus_client.generate_latest(registry)
    return HttpResponse(text, content_type=prometheus_client.CONTENT_TYPE_LATEST)
