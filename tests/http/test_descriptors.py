"""A monitor that is short of file descriptors."""

import contextlib
import os
import resource
from pathlib import Path

import pytest

from support import Client, wait_until
from support.http_app import request


def descriptors(server):
    return sorted(int(name) for name in os.listdir(f"/proc/{server.pid}/fd"))


def cpu_seconds(server):
    fields = Path(f"/proc/{server.pid}/stat").read_text().rpartition(")")[2].split()
    return (int(fields[11]) + int(fields[12])) / os.sysconf("SC_CLK_TCK")


def test_with_no_descriptor_left_clients_wait_and_control_still_answers(start_plain, keep):
    server = start_plain({"metrics": {"listen": "127.0.0.1:0"}, "timeouts": {"idle": "2s"}})
    metrics = server.status()["metrics_listen"]
    working = keep(server.ask("/hold?gate=short"))
    server.wait_for_call("/hold?gate=short")
    limits = resource.prlimit(server.pid, resource.RLIMIT_NOFILE)
    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, (descriptors(server)[-1] + 1, limits[1]))

    # A connection with half a head is not idle, so none is closed to make room.
    crowd = [keep(server.raw()) for _ in range(40)]
    for connection in crowd:
        connection.send(request("/echo")[:-2])
    server.wait_for_event("accept_paused")
    assert server.status()["connections"] < 40
    with Client(metrics) as client:
        assert client.get("/live").status == 200

    before = cpu_seconds(server)
    server.open_gate("short")
    assert working.response().body == b"released"
    assert working.read_to_end() == b""
    assert cpu_seconds(server) - before < 0.3, "the monitor spun for the idle timeout's 2 seconds"

    resource.prlimit(server.pid, resource.RLIMIT_NOFILE, limits)
    for connection in crowd:
        connection.send(b"\r\n")
    assert {connection.response().status for connection in crowd} == {200}


def test_connections_stop_short_of_the_limit_on_open_files(start_plain, keep):
    server = start_plain(prefix=["prlimit", "--nofile=256"])
    first = keep(server.client())
    crowd = [keep(server.raw()) for _ in range(256)]
    assert crowd[-1].response().status == 503
    body = os.urandom(200_000)
    assert first.post("/echo", body).body == body
    server.command("promote")


STALLS = {
    "uploads": request("/echo", "Content-Length: 999999", method="POST") + bytes(70_000),
    "downloads": request("/blocks?count=160"),
    "tunnels": request("/tunnel", "Connection: upgrade", "Upgrade: echo"),
}


@pytest.mark.parametrize("kind", STALLS)
def test_stalled_clients_leave_descriptors_for_new_workers(start, keep, kind):
    server = start(prefix=["prlimit", "--nofile=160"])
    for _ in range(75):
        with contextlib.suppress(ConnectionError):
            keep(server.raw()).send(STALLS[kind])
    wait_until(lambda: server.events(reason="descriptors") + server.events(reason="cut_off"))
    [pid] = server.worker_pids()
    server.command("kill", "--now", pid)
    server.wait_for_full_strength()
    assert not server.events("spawn_failed")


def test_stalled_uploads_make_way_for_a_larger_pool(start, keep):
    server = start(prefix=["prlimit", "--nofile=400"])
    for _ in range(200):
        with contextlib.suppress(ConnectionError):
            keep(server.raw()).send(STALLS["uploads"])
    server.wait_for_event("request_refused", reason="descriptors")
    server.command("scale", 20)
    assert server.events("connection_closed", reason="evicted")
