"""APM agents and metrics clients, with no hooks: each event arrives once across reforks."""

from collections import Counter

import pytest

from python_libraries.library_app import echo, start
from support import CACHE, Load, wait_until
from support.mocks.collector import Collector
from support.paths import required
from support.steps import stop

# Each defines `record(mark)`.
AGENTS = {
    "newrelic": """
import newrelic.agent as agent
from newrelic.common.agent_http import ApplicationModeClient, InsecureHttpClient
from newrelic.core.data_collector import Session

class WithoutTls(InsecureHttpClient, ApplicationModeClient): ...
Session.CLIENT = WithoutTls
detection = agent.global_settings().utilization
for name in [name for name in vars(detection) if name.startswith("detect_")]:
    setattr(detection, name, False)
assert detection.detect_aws is False
agent.initialize()
agent.register_application(timeout=30)

def record(mark):
    with agent.BackgroundTask(agent.application(), "task"):
        agent.record_custom_event("Hit", {"mark": mark})
""",
    "elastic-apm": """
import elasticapm
client = elasticapm.Client()

def record(mark):
    client.begin_transaction("request")
    client.end_transaction(mark, "ok")
""",
    "datadog": """
from datadog import DogStatsd
record = DogStatsd(disable_buffering=False, disable_aggregation=False).increment
""",
    "ddtrace": """
from ddtrace.trace import tracer

def record(mark):
    tracer.trace("request", resource=mark).finish()
""",
}
HANDLE = """
def handle(token):
    record(f"mark-{token}-")
    return token
"""


def environment(collector):
    folders = required(CACHE / "pylib/apm-ddtrace").parent.glob("apm-*")
    return {
        "PYTHONPATH": ":".join(map(str, folders)),
        "no_proxy": "*",
        "NEW_RELIC_APP_NAME": "shop",
        "NEW_RELIC_LICENSE_KEY": "0" * 40,
        "NEW_RELIC_HOST": collector.host,
        "NEW_RELIC_PORT": str(collector.port),
        "ELASTIC_APM_SERVICE_NAME": "shop",
        "ELASTIC_APM_SERVER_URL": collector.url,
        "ELASTIC_APM_CLOUD_PROVIDER": "none",
        "ELASTIC_APM_BREAKDOWN_METRICS": "false",
        "DD_AGENT_HOST": collector.host,
        "DD_DOGSTATSD_PORT": str(collector.datagram_port),
        "DD_TRACE_AGENT_URL": collector.url,
        "DD_TRACE_API_VERSION": "v0.4",
        "DD_CRASHTRACKING_ENABLED": "false",
        "DD_INSTRUMENTATION_TELEMETRY_ENABLED": "false",
        "DD_REMOTE_CONFIGURATION_ENABLED": "false",
        "DD_TRACE_STATS_COMPUTATION_ENABLED": "false",
    }


@pytest.mark.parametrize("name", AGENTS)
def test_each_event_arrives_once(name):
    with Collector() as collector, start(AGENTS[name] + HANDLE, **environment(collector)) as server:
        with Load(server.address, echo, pause=0.05) as load:
            for _ in range(2):
                load.wait_for(20)
                # An agent may connect at the very moment of a fork, which calls that fork off.
                server.wait_until(lambda _: server.command("promote", check=False).returncode == 0)
            load.wait_for(20)
        assert server.status()["generation"] == 2
        stop(server)
        wait_until(lambda: len(collector.marks()) >= len(load.results), "every event")
        assert collector.marks() == Counter(load.results.keys())
        assert server.events("app") == []
