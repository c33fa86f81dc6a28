"""A reload and `config --check` accept only what a start accepts."""

import os
import signal
import subprocess

import pytest

from support import PATIENCE

UNUSABLE = {
    "spool": ({"spool": {"directory": "missing"}}, "spool.directory"),
    "log": ({"log": {"file": "missing/log"}}, "missing/log"),
    "access log": ({"log": {"access": "/tmp"}}, "cannot open the log file /tmp"),
    "socket": ({"listen": ["unix:missing/socket"]}, "missing/socket"),
    "file in the way": ({"metrics": {"listen": "unix:refork.yml"}}, "not a socket"),
}


def check(server):
    command = [server.binary, "config", "--check", "-c", server.config_path]
    return subprocess.run(
        command, cwd=server.directory, capture_output=True, text=True, timeout=PATIENCE, check=False
    )


@pytest.mark.parametrize("name", UNUSABLE)
def test_what_stops_a_start_fails_a_reload_and_the_check(start, name):
    changes, cause = UNUSABLE[name]
    refused = start(changes, wait=False)
    assert refused.wait_for_exit() == 1
    assert cause in refused.output()

    server = start()
    before = server.worker_pids()
    server.configure(changes)
    for result in (server.command("reload", check=False), check(server)):
        assert (result.returncode, cause in result.stderr) == (1, True)
    assert server.worker_pids() == before
    assert server.post("/echo", bytes(200_000)).status == 200


def test_the_check_passes_beside_the_running_server_and_creates_nothing(server):
    server.configure({"listen": [server.address], "log": {"access": "access.log"}})
    before = sorted(server.directory.iterdir())
    assert check(server).returncode == 0
    assert sorted(server.directory.iterdir()) == before


@pytest.mark.parametrize("text", ["", "\n# workers: 2\n"])
def test_a_config_file_that_is_suddenly_empty_fails_the_reload(server, text):
    server.config_path.write_text(text)
    result = server.command("reload", check=False)
    assert (result.returncode, "is empty" in result.stderr) == (1, True)


def test_a_config_read_that_blocks_is_given_up_and_holds_up_nothing_else(start):
    server = start({"workers": 1, "limits": {"worker_memory": "40MiB"}})
    server.config_path.rename(server.directory / "good.yml")
    os.mkfifo(server.config_path)
    server.signal(signal.SIGHUP)
    # Returns once the monitor has opened the other end.
    with server.config_path.open("w"):
        (server.directory / "good.yml").rename(server.config_path)
        assert server.exit_reason(server.facts("/grow?mib=60")["pid"]) == "memory"
        server.command("promote")
        server.command("reload")
        server.wait_for_event("job_lost")
        server.wait_for_event("reload", outcome="failed")
