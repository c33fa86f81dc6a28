"""The listener for Prometheus and for probes."""

import os
import signal

import pytest

from harness import Client, wait_until


@pytest.fixture
def server(start):
    pools = {"other": {"paths": ["/other"], "workers": 1}}
    return start({"metrics": {"listen": "127.0.0.1:0"}, "pools": pools})


def probe(server, path):
    with Client(server.wait_until(lambda status: status["metrics_listen"])) as client:
        return client.get(path)


def metrics(server):
    text = probe(server, "/metrics").text
    assert text.endswith("# EOF\n")
    samples = [line.rsplit(" ", 1) for line in text.splitlines() if not line.startswith("#")]
    return {name.removeprefix("refork_"): float(value) for name, value in samples}


def test_metrics_count_what_happened(server):
    for path in ("/", "/other", "/sleep?seconds=0.1", "/raise"):
        server.get(path)
    server.wait_for_rest()
    server.command("promote")
    server.command("kill", server.facts()["pid"])
    server.wait_for_rest()
    found = metrics(server)
    expected = {
        'responses_total{status="2xx"}': 4,
        'responses_total{status="5xx"}': 1,
        'queue_time_seconds_count{pool="main"}': 4,
        'queue_time_seconds_count{pool="other"}': 1,
        "request_duration_seconds_count": 5,
        'reforks_total{pool="main",cause="command"}': 1,
        'generation{pool="main"}': 1,
        'generation{pool="other"}': 0,
        'worker_exits_total{pool="main",reason="roll"}': 2,
        'worker_exits_total{pool="main",reason="killed"}': 1,
    }
    assert {name: found.get(name) for name in expected} == expected
    assert found["request_duration_seconds_sum"] >= 0.1
    assert found["memory_pss_bytes"] >= found["memory_private_bytes"] > 0


def test_it_answers_while_every_worker_is_stuck(server):
    server.begin(), server.begin(), server.enqueue()
    os.kill(server.status()["mold"]["pid"], signal.SIGSTOP)
    found = metrics(server)
    assert found['workers{pool="main",state="busy"}'] == 2
    assert found['queue_depth{pool="main"}'] == 1
    assert probe(server, "/live").status == 200


def test_it_is_live_during_a_boot_but_ready_only_after(start):
    config = {"metrics": {"listen": "127.0.0.1:0"}}
    server = start(config, files={"fault.boot": "wait"}, wait=False)
    assert [probe(server, path).status for path in ("/live", "/ready")] == [200, 503]
    early = server.enqueue()
    server.mend("boot")
    early.finish()
    assert probe(server, "/ready").status == 200


def test_it_is_not_ready_while_no_worker_can_start(server):
    server.plant("after_worker_fork", "raise")
    server.kill_everything()
    wait_until(lambda: probe(server, "/ready").status == 503)
    server.mend("after_worker_fork")
    wait_until(lambda: probe(server, "/ready").status == 200)


def test_it_takes_no_commands_and_reaches_no_app(server):
    with Client(server.status()["metrics_listen"]) as client:
        assert client.post("/?tag=x", b'{"command": "stop"}').status in (404, 405)
    assert server.status()["state"] == "running"
    assert not server.journal("ran")
