"""Each way that a start can fail gives one clear message and a non-zero exit."""

import socket

import pytest

from cli.project import RACK_APP, SMALL, WSGI_APP
from support import binary

PYTHON = {"app.py": WSGI_APP}

REFUSALS = {
    "unknown key": (
        {**PYTHON, "refork.yml": "\ufeff# Shop\r\nwokers: 2\r\n"},
        [],
        "refork.yml:2: wokers: unknown key; did you mean `workers`?",
    ),
    "bad flag": (PYTHON, ["--timeout", "soon"], "--timeout: timeouts.request: expected a duration"),
    "no config file": (PYTHON, ["-c", "gone.yml"], "gone.yml: cannot read the config file"),
    "no directory": (PYTHON, ["-C", "gone"], "gone as the app's directory"),
    "no app": ({}, [], "found no app in"),
    "no such app": ({}, ["config.ru"], "config.ru does not exist"),
    "no hooks file": (PYTHON, ["--hooks", "hooks.py"], "hooks.py does not exist"),
    "no interpreter": ({"config.ru": RACK_APP}, ["-e", "PATH=/none"], "there is no `ruby` in PATH"),
    "no such interpreter": (PYTHON, ["--interpreter", "env/python"], "env/python does not exist"),
    "fibers in Python": (PYTHON, ["--fibers", "5"], "Python apps cannot use `fibers`"),
    "no log directory": (PYTHON, ["--set", "log.file=gone/x.log"], "cannot open the log file"),
    "no socket directory": (PYTHON, ["--listen", "unix:gone/x.sock"], "gone/x.sock"),
    "no spool directory": (PYTHON, ["--set", "spool.directory=gone"], "gone"),
}


def last_message(result):
    assert result.returncode == 1
    assert result.stdout == ""
    (start,) = [line for line in result.stderr.splitlines() if line.startswith("refork: ")]
    return result.stderr[result.stderr.index(start) :]


@pytest.mark.parametrize(("files", "flags", "cause"), REFUSALS.values(), ids=REFUSALS)
def test_a_bad_setting_is_refused_in_one_line(project, files, flags, cause):
    project.write(files)
    result = project.refork("serve", *SMALL, *flags, check=False)
    assert cause in last_message(result)
    assert len(result.stderr.splitlines()) == 1


def test_a_taken_port_is_named(project):
    project.write(PYTHON)
    with socket.create_server(("127.0.0.1", 0)) as holder:
        address = f"127.0.0.1:{holder.getsockname()[1]}"
        message = last_message(project.refork("serve", "--listen", address, check=False))
    assert address in message
    assert "in use" in message


def test_a_second_server_for_one_directory_leaves_the_first_alone(project):
    project.write(PYTHON)
    first = project.start(binary(), "serve", *SMALL)
    assert ".sock" in last_message(project.refork("serve", *SMALL, check=False))
    assert project.status()["pid"] == first.pid


@pytest.mark.parametrize("flags", [[], ["--set", "log.file=x.log"]], ids=["stderr", "file"])
@pytest.mark.parametrize(
    ("files", "place"),
    [
        ({"config.ru": '\nraise "no " + "database"\n'}, "config.ru:2"),
        ({"app.py": 'app = None\nraise OSError("no " + "database")\n'}, 'app.py", line 2'),
    ],
    ids=["ruby", "python"],
)
def test_an_app_that_fails_to_boot_shows_its_traceback_once(project, files, place, flags):
    project.write(files)
    result = project.refork("serve", *SMALL, *flags, check=False)
    message = last_message(result)
    assert "no database" in message
    assert place in message
    assert result.stderr.count(place) == 1


def test_a_program_that_is_no_interpreter_fails_the_boot(project):
    project.write(PYTHON)
    result = project.refork("serve", *SMALL, "--interpreter", "false", check=False)
    assert "status 1" in last_message(result)


def test_the_control_socket_is_not_put_in_a_directory_that_others_can_enter(project):
    project.write(PYTHON)
    (project.root / "refork").mkdir()
    (project.root / "refork").chmod(0o755)
    assert "not private" in last_message(project.refork("serve", *SMALL, check=False))
