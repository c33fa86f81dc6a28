"""Sockets of its own, and those of systemd, with its notifications."""

import signal
import socket
import stat
import subprocess
import time

import pytest

from support import PATIENCE, Client, RawConnection

ACTIVATE = 'exec 3<&0 </dev/null; LISTEN_PID=$$ LISTEN_FDS=1 exec "$@"'


@pytest.fixture
def systemd(tmp_path):
    """The socket that a service notifies."""
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        receiver.bind(str(tmp_path / "notify"))
        receiver.settimeout(PATIENCE)
        yield receiver


def read_until(systemd, wanted):
    """The assignments up to and including `wanted`."""
    lines = []
    while wanted not in lines:
        lines += systemd.recv(4096).decode().splitlines()
    return lines


def test_systemd_hears_of_readiness_only_when_a_worker_can_serve(start, systemd):
    env = {"NOTIFY_SOCKET": systemd.getsockname(), "WATCHDOG_USEC": "200000"}
    prefix = ["sh", "-c", 'WATCHDOG_PID=$$ exec "$@"', "-"]
    server = start(env=env, prefix=prefix, files={"fault.after_worker_ready": "wait"}, wait=False)
    server.wait_for_entry("after_worker_ready")
    for _ in range(3):
        assert "READY=1" not in read_until(systemd, "WATCHDOG=1")
    server.mend("after_worker_ready")
    read_until(systemd, "READY=1")
    assert server.status()["workers"]


def test_systemd_hears_of_the_stop(start, systemd):
    server = start(env={"NOTIFY_SOCKET": systemd.getsockname()})
    read_until(systemd, "READY=1")
    server.command("stop")
    read_until(systemd, "STOPPING=1")


def test_systemd_is_heard_on_an_abstract_socket(start):
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        receiver.bind("")
        receiver.settimeout(PATIENCE)
        start(env={"NOTIFY_SOCKET": "@" + receiver.getsockname()[1:].decode()})
        read_until(receiver, "READY=1")


@pytest.mark.parametrize("fault", [None, "config", "boot"])
def test_systemd_hears_when_a_reload_begins_and_ends(start, systemd, fault):
    server = start(env={"NOTIFY_SOCKET": systemd.getsockname()})
    read_until(systemd, "READY=1")
    before = server.worker_pids()
    if fault == "config":
        server.configure({"workers": "many"})
    elif fault:
        server.plant("boot", "raise")
    signalled = time.clock_gettime_ns(time.CLOCK_MONOTONIC) // 1000
    server.signal(signal.SIGHUP)
    begun = dict(line.split("=") for line in read_until(systemd, "RELOADING=1"))
    assert int(begun["MONOTONIC_USEC"]) >= signalled
    assert ("STATUS=" in read_until(systemd, "READY=1")) == (not fault)
    assert set(before) & set(server.worker_pids()) == (set(before) if fault else set())


def test_an_activated_socket_keeps_its_clients_across_a_restart(start):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
        options = {"prefix": ["sh", "-c", ACTIVATE, "-"], "stdin": listener}
        first = start(**options)
        assert first.status()["listen"] == [address]
        assert first.get().status == 200
        first.command("stop")
        with RawConnection(address) as waiting:
            waiting.send(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n")
            second = start(**options)
            assert waiting.response().json()["pid"] in second.worker_pids()


def test_a_unix_socket_gets_its_mode_and_backlog(start, tmp_path):
    path = tmp_path / "s"
    listener = {"socket_mode": "0640", "backlog": 77}
    server = start({"listen": [f"unix:{path}"], "listener": listener})
    assert stat.S_IMODE(path.stat().st_mode) == 0o640
    assert stat.S_IMODE(server.control.stat().st_mode) & 0o077 == 0
    sockets = subprocess.check_output(["ss", "-Hlx", "src", path], text=True)
    assert sockets.split()[3] == "77"


def test_a_stale_unix_socket_is_replaced_and_a_live_one_is_not(start, tmp_path):
    path = tmp_path / "s"
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))
    first = start({"listen": [f"unix:{path}"]})
    second = start({"listen": [f"unix:{path}"]}, wait=False)
    assert second.wait_for_exit() != 0
    assert str(path) in second.logs()
    with Client(f"unix:{path}") as client:
        assert client.get().json()["pid"] in first.worker_pids()


def test_a_file_in_the_place_of_a_unix_socket_is_left_alone(start, tmp_path):
    (tmp_path / "s").write_text("precious")
    server = start({"listen": [f"unix:{tmp_path}/s"]}, wait=False)
    assert server.wait_for_exit() != 0
    assert (tmp_path / "s").read_text() == "precious"
