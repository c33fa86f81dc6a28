"""`refork upgrade`: a new monitor takes the listeners over."""

import contextlib
import os
import shutil
import signal
import socket
import subprocess

import pytest
from websockets.sync.client import connect

from operations.test_listeners import ACTIVATE, read_until
from support import PATIENCE, Client, Load, binary, is_alive, runtimes, tls, wait_until
from support.http2 import H2Client

SCHEDULER = """
echo start >> life
trap 'until [ -e gate.finish ]; do sleep 0.05; done; echo end >> life; exit' TERM
while true; do sleep 0.05; done
"""
ECHO = """
async def app(scope, receive, send):
    while scope["type"] == "websocket" and "disconnect" not in (event := await receive())["type"]:
        kind = "accept" if event["type"] == "websocket.connect" else "send"
        await send({"type": f"websocket.{kind}", "text": event.get("text")})
"""


def status(server):
    with Client(f"unix:{server.control}") as client:
        return client.post("/", b'{"command": "status"}').json()


@contextlib.contextmanager
def upgraded(server):
    """Yields the new monitor's pid, and stops whichever monitor then has the control socket."""
    server.command("upgrade")
    try:
        yield status(server)["pid"]
    finally:
        server.command("stop")


def test_no_request_fails_over_tls_http_2_and_a_unix_socket(start, tmp_path):
    listen = [*tls.CONFIG["listen"], "127.0.0.1:0", f"unix:{tmp_path}/app"]
    config = {**tls.CONFIG, "listen": listen, "pid_file": "pid", "http": {"http2": "all"}}
    server = start(config, files=tls.pair())
    addresses = server.status()["listen"]

    def over_http_2(_client, _number):
        with H2Client(addresses[0]) as client:
            return client.get()

    with contextlib.ExitStack() as loads:
        actions = [*((address, "/") for address in addresses), (addresses[0], over_http_2)]
        running = [loads.enter_context(Load(*action, clients=2)) for action in actions]
        monitors = [server.pid]
        for _ in range(3):
            server.command("upgrade")
            monitors.append(status(server)["pid"])
            assert (server.directory / "pid").read_text() == f"{monitors[-1]}\n"
            wait_until(lambda: not is_alive(monitors[-2]), "the old monitor to exit")
            for load in running:
                load.wait_for(30)
    assert server.wait_for_exit() == 0
    assert status(server)["listen"] == addresses
    server.command("stop")
    assert not any(path.exists() for path in (server.control, server.directory / "pid"))
    assert not (tmp_path / "app").exists()


def test_it_runs_the_refork_that_asks_and_applies_what_a_reload_cannot(server, tmp_path):
    installed = shutil.copy(binary(), tmp_path / "refork")
    pools = {"other": {"paths": ["/other"], "workers": 1}}
    server.configure({"listen": [f"unix:{tmp_path}/new"], "pools": pools})
    address, server.binary = server.address, installed
    with upgraded(server) as pid:
        assert os.readlink(f"/proc/{pid}/exe") == str(installed)
        assert [pool["name"] for pool in status(server)["pools"]] == ["main", "other"]
        with Client(f"unix:{tmp_path}/new") as client:
            assert client.get().status == 200
        server.wait_for_exit()
        with pytest.raises(ConnectionRefusedError):
            Client(address).get()


def test_the_old_monitor_finishes_its_requests_past_the_time_of_a_stop(start):
    server = start({"timeouts": {"shutdown": "1ms"}})
    call = server.begin()
    with upgraded(server):
        assert server.get().status == 200
        assert call.finish()
        assert server.wait_for_exit() == 0


def test_a_websocket_stays_open(serve):
    server = serve("echo:app", runtime=runtimes.PYTHON, files={"echo.py": ECHO})
    with connect(f"ws://{server.address}", proxy=None) as websocket, upgraded(server):
        for word in ("one", "two"):
            websocket.send(word)
            assert websocket.recv(PATIENCE) == word
        websocket.close()
        assert server.wait_for_exit() == 0


@pytest.mark.parametrize("fault", ["boot", "config", "address"])
def test_the_old_monitor_serves_on_if_the_new_one_fails(start, fault):
    server = start({"pid_file": "pid"})
    with socket.create_server(("127.0.0.1", 0)) as taken, Load(server.address) as load:
        if fault == "boot":
            server.plant("boot", "raise")
        elif fault == "config":
            server.configure({"workers": "many"})
        else:
            server.configure({"listen": ["127.0.0.1:0", f"127.0.0.1:{taken.getsockname()[1]}"]})
        result = server.command("upgrade", check=False)
        cause = {"boot": "planted", "config": "workers", "address": "in use"}[fault]
        assert (result.returncode, cause in result.stderr) == (1, True), result.stderr
        load.wait_for(50)
    assert server.status()["pid"] == int((server.directory / "pid").read_text()) == server.pid


def test_a_stop_calls_an_upgrade_off(server):
    server.plant("boot", "wait")
    command = [binary(), "upgrade", "--control", server.control]
    with subprocess.Popen(command, stderr=subprocess.DEVNULL) as upgrade:
        successor = server.wait_for_event("upgrade", outcome="began")["pid"]
        assert "under way" in server.command("upgrade", check=False).stderr
        server.signal(signal.SIGTERM)
    assert (upgrade.returncode, server.wait_for_exit()) == (1, 0)
    wait_until(lambda: not is_alive(successor), "the new monitor to exit")


def test_a_scheduler_does_not_run_under_both_monitors(start):
    jobs = {"clock": "sh clock.sh", "mail": {"run": "sleep 600", "count": 2}}
    server = start({"jobs": jobs}, files={"clock.sh": SCHEDULER})
    life = server.directory / "life"
    wait_until(life.exists)
    with upgraded(server):
        states = ["waiting", "running", "running"]
        wait_until(lambda: [job["state"] for job in status(server)["jobs"]] == states)
        (server.directory / "gate.finish").touch()
        wait_until(lambda: life.read_text().split() == ["start", "end", "start"])


def test_systemd_learns_the_new_pid_and_keeps_its_socket(start, tmp_path):
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd,
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        systemd.bind(str(tmp_path / "notify"))
        systemd.settimeout(PATIENCE)
        env = {"NOTIFY_SOCKET": systemd.getsockname(), "WATCHDOG_USEC": "1000000"}
        prefix = ["sh", "-c", f"export WATCHDOG_PID=$$; {ACTIVATE}", "-"]
        server = start(env=env, prefix=prefix, stdin=listener)
        assert server.address.endswith(f":{listener.getsockname()[1]}")
        read_until(systemd, "READY=1")
        with upgraded(server) as pid:
            heard = read_until(systemd, f"MAINPID={pid}")
            server.wait_for_exit()
            for _ in range(3):
                heard += read_until(systemd, "WATCHDOG=1")
            assert "STOPPING=1" not in heard
            assert server.get().status == 200
        read_until(systemd, "STOPPING=1")


@pytest.mark.parametrize(
    ("prefix", "cause"),
    [
        (["unshare", "--map-root-user", "--pid", "--mount-proc", "--kill-child"], "PID 1"),
        (["sh", "-c", 'SYSTEMD_EXEC_PID=$$ exec "$@"', "-"], "Type=notify"),
    ],
    ids=["pid-1", "simple-unit"],
)
def test_it_is_refused_where_the_server_would_end_with_the_monitor(start, prefix, cause):
    server = start(prefix=prefix)
    assert cause in server.command("upgrade", check=False).stderr
    assert server.events("upgrade", outcome="began") == []
    assert server.get().status == 200
    server.command("stop")
