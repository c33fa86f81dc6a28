"""What `check` and `tune` share: reading traffic, and a private server that leaves no trace."""

import gzip
import json
import select
import signal
import socket

import pytest

from support import APPS, PATIENCE, runtimes, wait_until

LOG = (
    '10.0.0.1 - - [10/Oct/2025:13:55:36 +0000] "GET /record/a?b=1 HTTP/1.1" 200 5 "-" "curl/8"\r\n'
    "\r\n"
    '10.0.0.1 - ann [10/Oct/2025:13:55:37 +0000] "POST /record/order HTTP/1.1" 302 0\r\n'
    '10.0.0.2 - - [10/Oct/2025:13:55:38 +0000] "\\x16\\x03\\x01" 400 0 "-" "-"\r\n'
    '10.0.0.1 - - [10/Oct/2025:13:55:39 +0000] "HEAD /record/c HTTP/1.0" 200 0\r\n'
)


def recorded(app):
    return set(app.read("requests").splitlines())


def test_a_log_is_replayed_however_it_was_saved(project):
    app = project()
    app.write("access.log.gz", gzip.compress(LOG.encode("utf-16")))
    traffic = app.check(args=["--urls=access.log.gz"])["traffic"]
    assert recorded(app) == {"GET localhost /record/a b=1", "HEAD localhost /record/c"}
    counts = ("requests", "other_methods", "blank_lines", "unreadable_lines")
    assert [traffic[name] for name in counts] == [2, 1, 1, 1]
    assert "line 4" in traffic["problems"][0]


def test_other_methods_and_headers_are_sent_when_asked_for(project):
    app = project()
    app.write("access.log", LOG)
    app.check(args=["--urls=access.log", "--methods=post", "-H", "Host: shop", "-H", "Cookie: a=1"])
    assert recorded(app) == {"POST shop /record/order a=1"}


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_our_own_access_log_is_replayed(project, serve, log_format):
    app = project()
    access = app.directory / "access.log"
    config = {"workers": 1, "log": {"format": log_format, "access": access}}
    files = {"faults.py": (APPS / "advice/faults.py").read_text()}
    server = serve("faults:application", config, runtime=runtimes.PYTHON, files=files)
    server.get('/record/a?b="1"', headers={"Host": "localhost"})
    server.post("/record/order")
    wait_until(lambda: len(access.read_text().splitlines()) == 2, "the access log")
    traffic = app.check(args=["--urls=access.log"])["traffic"]
    assert (traffic["requests"], traffic["other_methods"], traffic["unreadable_lines"]) == (1, 1, 0)
    assert recorded(app) == {"GET localhost /record/a b=%221%22"}


def test_nothing_of_a_running_server_is_touched(project):
    app = project()
    with socket.create_server(("127.0.0.1", 0)) as production:
        address = f"127.0.0.1:{production.getsockname()[1]}"
        app.write("control.sock", "not ours")
        app.configure(
            listen=[address],
            metrics={"listen": address},
            control="control.sock",
            proxy={"protocol": True},
            log={"file": "server.log", "access": "access.log"},
        )
        assert app.check(f"http://{address}/record")["verdict"] == "safe"
        assert select.select([production], [], [], 0)[0] == []
    assert recorded(app) == {f"GET {address} /record"}
    assert app.read("control.sock") == "not ours"
    assert list(app.directory.glob("*.log")) == []


@pytest.mark.parametrize(
    ("content", "cause"),
    [(b"", "no request"), (b"name,visits\n", "line 1"), (b"\x1f\x8b\x08", "gzip"), (None, "urls")],
)
def test_a_file_with_no_requests_is_refused_with_the_cause(project, content, cause):
    app = project()
    if content is not None:
        app.write("urls", content)
    checked, tuned = app.run("check", "--json", "--urls=urls"), app.run("tune", "--urls=urls")
    assert (checked.returncode, tuned.returncode) == (2, 1)
    assert cause in json.loads(checked.stdout)["error"]
    assert cause in tuned.stderr


@pytest.mark.parametrize(
    ("command", "number"),
    [("check", signal.SIGINT), ("tune", signal.SIGINT), ("tune", signal.SIGTERM)],
)
def test_an_interrupt_leaves_nothing_behind(project, command, number):
    app = project()
    with app.start(command, "--url=/stuck", "--set=timeouts.request=1h") as process:
        wait_until((app.directory / "stuck").exists, "a request to be running")
        process.send_signal(number)
        assert process.wait(PATIENCE) == -number
    app.assert_clean()
    assert list(app.directory.glob("*.html")) == []


def test_killing_the_command_ends_its_server(project):
    app = project()
    with app.start("check", "--url=/stuck"):
        wait_until((app.directory / "stuck").exists, "a request to be running")
        assert len(app.processes()) >= 4
    wait_until(lambda: not app.processes(), "the private server to be gone")
