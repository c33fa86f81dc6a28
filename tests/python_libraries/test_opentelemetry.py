"""OpenTelemetry's SDK against a mock collector: everything is counted once."""

import pytest

from python_libraries.library_app import ask, assert_clean, refork_under_load, start
from support import wait_until
from support.mocks.otlp import Otlp
from support.steps import promote, stop

SET_UP = """
    from opentelemetry.exporter.otlp.proto.http._log_exporter import OTLPLogExporter
    from opentelemetry.exporter.otlp.proto.http.metric_exporter import OTLPMetricExporter
    from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
    from opentelemetry.sdk._logs import LoggerProvider
    from opentelemetry.sdk._logs.export import BatchLogRecordProcessor
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import PeriodicExportingMetricReader
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import BatchSpanProcessor

    options = {"shutdown_on_exit": "NO_EXIT_HANDLER" not in os.environ}
    traces, logs = TracerProvider(**options), LoggerProvider(**options)
    traces.add_span_processor(BatchSpanProcessor(OTLPSpanExporter()))
    logs.add_log_record_processor(BatchLogRecordProcessor(OTLPLogExporter()))
    metrics = MeterProvider([PeriodicExportingMetricReader(OTLPMetricExporter())], **options)
    meter = metrics.get_meter("app")
    counter, histogram = meter.create_counter("requests"), meter.create_histogram("sizes")

    def handle(token):
        with traces.get_tracer("app").start_as_current_span("request"):
            counter.add(1, {"length": len(token)})
            histogram.record(len(token))
            logs.get_logger("app").emit(body="seen")
        return token
"""
OFTEN = dict.fromkeys(
    ("OTEL_METRIC_EXPORT_INTERVAL", "OTEL_BSP_SCHEDULE_DELAY", "OTEL_BLRP_SCHEDULE_DELAY"), "50"
)
DELTA = {"OTEL_EXPORTER_OTLP_METRICS_TEMPORALITY_PREFERENCE": "delta"}


def totals(collector):
    return [
        *(collector.total("requests"), collector.total("sizes")),
        *(collector.spans()["request"], collector.logs()["seen"]),
    ]


@pytest.mark.parametrize(
    ("threads", "env"),
    [(1, {}), (3, OFTEN), (1, OFTEN | DELTA), (1, DELTA | {"NO_EXIT_HANDLER": "1"})],
    ids=["defaults", "often", "often, delta", "delta, no exit handler"],
)
def test_each_total_equals_the_requests(threads, env):
    with Otlp() as collector:
        env = env | {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        with start(SET_UP, {"threads": threads}, **env) as server:
            requests = refork_under_load(server)
            stop(server)
        assert totals(collector) == [requests] * 4


def test_an_unknown_version_with_metrics_is_not_reforked():
    files = {"opentelemetry_sdk-2.0.dist-info/METADATA": "Name: opentelemetry-sdk\nVersion: 2.0\n"}
    with Otlp() as collector:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        with start(SET_UP, files=files, **env) as server:
            assert server.command("promote", check=False).returncode == 1
            assert "library" in [each["kind"] for each in server.status()["findings"]]


def test_an_sdk_that_a_request_sets_up_exports_in_every_generation():
    source = """
        def handle(token):
            import telemetry
            return telemetry.handle(token)
    """
    files = {"telemetry.py": f"import os\nif True:{SET_UP}"}
    with Otlp() as collector:
        env = OFTEN | {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url}
        with start(source, {"workers": 1}, files=files, **env) as server:
            for requests in (1, 2, 3):
                ask(server, "one")
                wait_until(lambda n=requests: totals(collector) == [n] * 4, "the export")
                promote(server)
            assert_clean(server)
            stop(server)
        assert totals(collector) == [3] * 4


def test_a_gauge_that_the_boot_set_is_still_reported():
    source = """
        from opentelemetry.sdk.metrics import MeterProvider
        from opentelemetry.sdk.metrics.export import InMemoryMetricReader

        reader = InMemoryMetricReader()
        meter = MeterProvider([reader]).get_meter("app")
        meter.create_gauge("release").set(7)
        counter = meter.create_counter("requests")

        def handle(token):
            counter.add(1)
            metrics = reader.get_metrics_data().resource_metrics[0].scope_metrics[0].metrics
            return [(each.name, each.data.data_points[0].value) for each in metrics]
    """
    with start(source, {"workers": 1}) as server:
        before = ask(server, "")
        promote(server)
        assert ask(server, "") == before == "[('release', 7), ('requests', 1)]"
