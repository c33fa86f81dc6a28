"""The log under a stalled reader, rotation, and text that tries to pass for a line."""

import json
import os
import re
import signal
import subprocess
import threading

import pytest

from cli.project import SMALL
from support import Client, binary, wait_until

APP = """\
import sys

def app(environ, start_response):
    if environ["PATH_INFO"] == "/chatter":
        for stream in (sys.stdout, sys.stderr):
            print(("x" * 1023 + "\\n") * 256, end="", file=stream, flush=True)
    elif environ["PATH_INFO"].startswith("/raise"):
        raise ValueError(environ["PATH_INFO"])
    else:
        print("said", environ["PATH_INFO"], flush=True)
    start_response("200 OK", [])
    return [b"ok"]
"""


@pytest.fixture
def start(project):
    project.write({"app.py": APP})
    return lambda *flags, **popen: project.start(binary(), "serve", *SMALL, *flags, **popen)


def chatter(project):
    """Makes the app write four times what the queues hold."""
    with Client(project.status()["listen"][0]) as client:
        assert [client.get("/chatter").status for _ in range(64)] == [200] * 64


def test_a_blocked_pipe_stalls_no_request_and_the_loss_is_reported(project, start):
    flags = ("--log-format", "json", "--access-log", "on")
    server = start(*flags, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    chatter(project)
    project.refork("promote")

    lines = []
    reader = threading.Thread(target=lambda: lines.extend(server.process.stdout))
    reader.start()
    project.refork("stop")
    reader.join()
    server.process.stdout.close()
    # The writers share the pipe, and none has cut into another's line.
    records = [json.loads(line) for line in lines if line != b"x" * 1023 + b"\n"]
    dropped = sum(each["lines"] for each in records if each.get("event") == "log_dropped")
    assert dropped > 0
    assert len(lines) + dropped >= 64 * 2 * 256


def test_a_blocked_pipe_does_not_keep_the_server_from_exiting(project, start):
    server = start(stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    with server.process.stdout:
        chatter(project)
        server.signal(signal.SIGTERM)
        assert server.wait_for_exit() == 0


def test_a_reader_that_has_gone_fails_no_request(project, start):
    server = start(stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    server.process.stdout.close()
    assert [project.get("/chatter"), project.get("/")] == ["ok", "ok"]


def test_a_full_disk_fails_no_request(project, start):
    start("--set", "log.file=/dev/full", "--access-log", "/dev/full")
    assert [project.get("/chatter"), project.get("/")] == ["ok", "ok"]


def test_usr1_reopens_the_log_the_access_log_and_the_apps_output(project, start):
    server = start("--set", "log.file=server.log", "--access-log", "access.log")
    logs = [project.directory / name for name in ("server.log", "access.log")]

    def leaves_a_trace(path):
        project.get(path)
        wait_until(lambda: all(path in log.read_text() for log in logs), f"{path} in both logs")

    leaves_a_trace("/before")
    rotated = [log.rename(log.with_suffix(".old")) for log in logs]
    server.signal(signal.SIGUSR1)
    wait_until(lambda: all(map(os.path.exists, logs)), "new log files")
    leaves_a_trace("/after")
    assert not any("/after" in log.read_text() for log in rotated)
    assert server.output() == ""


@pytest.mark.parametrize("form", ["text", "json"])
def test_a_client_cannot_forge_a_line_through_an_exception(project, start, form):
    server = start("--log-format", form)
    with Client(project.status()["listen"][0]) as client:
        assert client.get("/raise%0d%0aFORGED%0dFORGED%1b[1G%85FORGED").status == 500
    project.refork("stop")
    output = server.output_path.read_bytes().decode()
    assert "FORGED" in output
    assert "\x1b" not in output
    for line in output.splitlines():
        if form == "json":
            assert {"time", "level", "event", "message"} <= json.loads(line).keys()
        else:
            assert re.match(r"\d{4}-\d\d-\d\dT\S+ (info|warn|error) |    ", line), line
