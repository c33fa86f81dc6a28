"""Stopping: alone, as PID 1, and in turn behind a balancer."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import Client, Daemon, Load, connect, free_port, is_alive, wait_until
from support.processes import stat, tree

PROBED = {"metrics": {"listen": "127.0.0.1:0"}}


def refuses_connections(address):
    try:
        connect(address).close()
    except (ConnectionRefusedError, ConnectionResetError):
        return True
    return False


@pytest.mark.parametrize("how", ["SIGTERM", "SIGQUIT", "stop"])
def test_a_graceful_stop_finishes_running_and_queued_requests(start, how):
    server = start({"workers": 1})
    running, queued = server.begin(), [server.enqueue() for _ in range(3)]
    with ThreadPoolExecutor() as background, server.raw() as idle:
        if how == "stop":
            stopping = background.submit(server.command, "stop")
        else:
            stopping = background.submit(server.signal, signal.Signals[how])
        wait_until(lambda: refuses_connections(server.address))
        server.signal(signal.SIGTERM)
        for call in (running, *queued):
            call.finish()
        assert idle.read_to_end() == b""
        stopping.result()
        assert how != "stop" or not is_alive(server.pid)
    assert server.wait_for_exit() == 0
    assert len(server.journal("before_worker_exit")) == 1
    assert server.exit_reason(running.pid) == "shutdown"
    assert not server.control.exists()


def test_term_to_every_process_at_once_is_as_graceful(server):
    running, queued = [server.begin(), server.begin()], server.enqueue()
    for pid in server.pids():
        os.kill(pid, signal.SIGTERM)
    for call in (*running, queued):
        call.finish()
    assert server.wait_for_exit() == 0


def test_int_stops_at_once(server):
    call = server.begin("/wait?extend=600")
    server.signal(signal.SIGINT)
    server.wait_for_exit(timeout=20)
    wait_until(lambda: not is_alive(call.pid))


def test_a_stop_has_a_deadline_of_its_own(start):
    server = start({"timeouts": {"shutdown": "500ms", "request": "off"}})
    stream, stuck, queued = server.begin("/ticks"), server.begin(), server.enqueue()
    server.signal(signal.SIGTERM)
    assert queued.status() == 503
    assert stuck.status() >= 500
    with pytest.raises((EOFError, ConnectionResetError)):
        stream.status()
    server.wait_for_exit()
    assert not queued.noted("ran")


@pytest.mark.parametrize("hook", ["boot", "after_mold_fork", "after_worker_fork"])
def test_term_in_the_middle_of_a_boot_or_a_promotion_ends_it(start, hook):
    booting = hook == "boot"
    fault = {f"fault.{hook}": "wait" if booting else "wait 1"}
    patient = {"timeouts": {"spawn": "5m", "shutdown": "5m", "exit": "5m"}}
    server = start(patient, files=fault, wait=not booting)
    if not booting:
        server.signal(signal.SIGUSR2)
    server.wait_for_entry(hook, generation=int(not booting))
    server.signal(signal.SIGTERM)
    assert server.wait_for_exit() == 0
    started = sorted(entry.pid for entry in server.journal("after_worker_ready"))
    assert sorted(entry.pid for entry in server.journal("before_worker_exit")) == started


def test_during_the_drain_delay_readiness_fails_and_requests_succeed(start):
    server = start({**PROBED, "timeouts": {"drain_delay": "5m"}})
    with Client(server.status()["metrics_listen"]) as probes:
        assert probes.get("/ready").status == 200
        server.signal(signal.SIGTERM)
        wait_until(lambda: probes.get("/ready").status == 503)
        assert probes.get("/live").status == 200
    assert server.status()["state"] == "draining"
    assert server.get().status == 200


def test_a_stream_outlives_a_roll_and_the_request_timeout(start):
    server = start({"timeouts": {"request": "500ms", "cleanup": "100ms"}})
    stream = server.begin("/ticks")
    server.command("reload")
    assert server.get("/sleep?seconds=60").status == 504
    assert stream.pid in [worker["pid"] for worker in server.status()["other_workers"]]
    stream.open_gate()
    assert stream.connection.response().body.endswith(b"end")
    assert server.exit_reason(stream.pid) == "roll"


def test_a_retired_workers_streams_end_with_its_drain(start):
    server = start({"timeouts": {"stream_drain": "300ms"}})
    stream = server.begin("/ticks")
    server.command("reload")
    with pytest.raises((EOFError, ConnectionResetError)):
        stream.status()
    server.wait_for_rest()


def test_as_pid_1_it_reforks_reaps_orphans_and_stops_on_term(start):
    namespace = ["unshare", "--map-root-user", "--pid", "--fork", "--mount-proc", "--kill-child"]
    server = start(prefix=namespace)
    [monitor] = [pid for pid, found in tree(server.pid).items() if found.parent == server.pid]
    try:
        assert server.status()["pid"] == 1
        server.command("promote")
        known = {monitor, *server.pids()}
        server.facts("/orphan")
        [orphan] = wait_until(lambda: [p for p in server.pids() if p not in known])
        assert stat(orphan).parent == monitor
        os.kill(orphan, signal.SIGKILL)
        wait_until(lambda: not os.path.exists(f"/proc/{orphan}"))
        call = server.begin()
    finally:
        os.kill(monitor, signal.SIGTERM)
    server.wait_for_event("stopping")
    assert call.finish()["generation"] == 1
    assert server.wait_for_exit() == 0


HAPROXY = """
defaults
  mode http
  retries 0
  timeout connect 60s
  timeout client 60s
  timeout server 60s
  timeout check 60s
listen app
  bind unix@front.sock
  balance roundrobin
  option httpchk GET /ready
  server a 127.0.0.1:{0} check port {1} inter 100ms fall 1 rise 1
  server b 127.0.0.1:{2} check port {3} inter 100ms fall 1 rise 1
"""


def test_two_instances_behind_haproxy_restart_in_turn_and_no_request_fails(start):
    ports = [free_port() for _ in range(4)]

    def instance(number):
        listen, probes = (f"127.0.0.1:{port}" for port in ports[2 * number :][:2])
        config = {"listen": [listen], "metrics": {"listen": probes}}
        return start({**config, "timeouts": {"drain_delay": "1500ms"}})

    servers = [instance(0), instance(1)]
    directory = servers[0].directory
    (directory / "haproxy.cfg").write_text(HAPROXY.format(*ports))
    with Daemon(["haproxy", "-db", "-f", "haproxy.cfg"], directory / "haproxy.log"):
        wait_until((directory / "front.sock").exists)
        with Load(
            f"unix:{directory}/front.sock",
            lambda client, number: client.post(f"/sleep?seconds=0.005&tag={number}"),
            pause=0.005,
        ) as load:
            for number in (0, 1):
                servers[number].wait_for_entry("ran")
                servers[number].command("stop")
                load.wait_for(20)
                servers.append(instance(number))
                servers[-1].wait_for_entry("ran")
    runs = [entry.detail for server in servers for entry in server.journal("ran")]
    assert sorted(map(int, runs)) == sorted(load.results)
