"""The listener for Prometheus and for probes."""

import contextlib
import os
import signal

import pytest

from support import Client, RawConnection, wait_until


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


def test_what_is_shed_is_counted_with_its_wait_and_logged_at_a_bounded_rate(start):
    limits = {"queue_length": 1, "queue_age": "2s"}
    server = start({"workers": 1, "limits": limits, "metrics": {"listen": "127.0.0.1:0"}})
    stall = server.begin()
    assert [call.status() for call in [server.send("/shed") for _ in range(30)]] == [503] * 30
    stall.finish()
    found = metrics(server)
    full, old = (found[f'dropped_total{{reason="queue_{limit}"}}'] for limit in ("length", "age"))
    assert (full + old, found['queue_time_seconds_count{pool="main"}']) == (30, 31)
    assert found['queue_time_seconds_sum{pool="main"}'] >= 2

    server.command("stop")
    events = server.events("request_shed", reason="queue_length", pool="main", path="/shed")
    assert len(events) < 5
    assert sum(event.get("times", 1) for event in events) == full
    assert server.events("request_shed", reason="queue_age")[0]["queue_seconds"] >= 2


def test_each_kind_of_refusal_is_counted_and_logged(start):
    timeouts = {"request": "2s", "header": "1s", "send": "1s"}
    # The spool has room for all that the unread response may buffer, or that would be cut off.
    config = {"timeouts": timeouts, "limits": {"body": "1MiB"}, "spool": {"total": "512KiB"}}
    config["limits"]["response_buffer"] = "64KiB"
    server = start({**config, "workers": 3, "metrics": {"listen": "127.0.0.1:0"}})
    post = b"POST / HTTP/1.1\r\nHost: h\r\nContent-Length: %d\r\n\r\n"
    requests = {
        "malformed": b"nonsense\r\n",
        "unsupported": b"GET / HTTP/2.0\r\n\r\n",
        "too_large": post % 2_000_000,
        "spool": post % 600_000,
        "receive_timeout": b"GET",
        "send_timeout": b"GET /flood?chunks=100000&tag=f HTTP/1.1\r\nHost: h\r\n\r\n",
        "timeout": b"GET /sleep?seconds=60 HTTP/1.1\r\nHost: h\r\n\r\n",
    }
    with contextlib.ExitStack() as stack:
        for request in requests.values():
            stack.enter_context(server.raw()).send(request)
        for reason in requests:
            wait_until(lambda reason=reason: server.events(reason=reason), reason)
    os.kill(server.begin("/wait?extend=60").pid, signal.SIGKILL)
    assert "queue_seconds" in server.wait_for_event("request_lost")
    counts = {name: count for name, count in metrics(server).items() if "dropped_total" in name}
    assert {name: count for name, count in counts.items() if count} == {
        f'dropped_total{{reason="{reason}"}}': 1 for reason in [*requests, "worker_died"]
    }


@pytest.mark.parametrize("sent", [b"", b"GET /li", b"GET /live HTTP/1.1\r\nHost: h\r\n\r\n"])
def test_silent_connections_fail_no_probe_and_no_command(server, sent):
    addresses = [server.status()["metrics_listen"], f"unix:{server.control}"]
    with contextlib.ExitStack() as stack:
        for address in addresses * 200:
            stack.enter_context(RawConnection(address)).send(sent)
        assert probe(server, "/live").status == 200
        server.command("status")
    assert metrics(server)['dropped_total{reason="evicted"}'] > 0
