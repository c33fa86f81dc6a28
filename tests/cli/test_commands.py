"""The commands, run in the app's directory with no flags."""

import re
import shlex

import pytest

from cli.project import SMALL, WSGI_APP, Project
from support import ROOT, binary, is_alive, wait_until


@pytest.fixture(scope="module")
def running():
    with Project() as project:
        project.write({"app.py": WSGI_APP})
        project.start(binary(), "serve", *SMALL, "--set", "workers=2", "--refork-after", "off")
        yield project


def test_config_prints_the_example_which_passes_the_check(project):
    example = project.refork("config").stdout
    assert example == (ROOT / "config.yml.example").read_text()
    project.write({"refork.yml": example, "app.py": WSGI_APP})
    plan = project.refork("config", "--check", "-w", "3", "--threads", "2").stdout
    assert "app:app" in plan
    assert "3 workers of 2 threads" in plan


def test_the_environment_gives_the_port_and_the_workers(project):
    project.write({"app.py": WSGI_APP})
    project.env |= {"PORT": "5000", "WEB_CONCURRENCY": "7"}
    plan = project.refork("config", "--check").stdout
    assert "0.0.0.0:5000" in plan
    assert "7 workers" in plan


@pytest.mark.parametrize("command", ["status", "top", "promote", "reload", "stop"])
def test_a_command_says_when_no_server_is_running(project, command):
    result = project.refork(command, check=False)
    assert result.returncode == 1
    assert f"no server of this user is running for {project.directory}" in result.stderr


@pytest.mark.parametrize("words", ["scale 0", "scale +1", "scale many", "kill id:all", "serv"])
def test_a_bad_argument_is_a_usage_error(project, words):
    result = project.refork(*words.split(), check=False)
    assert result.returncode == 2
    assert words.split()[-1] in result.stderr


def test_status_has_a_row_for_each_worker(running):
    table = running.refork("status").stdout
    for worker in running.status()["workers"]:
        assert re.search(rf"^  {worker['id']} +{worker['pid']} +0  idle .* MiB", table, re.M), table


def test_a_server_is_found_from_elsewhere_by_its_directory(running):
    assert "app:app" in running.refork("status", "-C", running.directory, cwd="/").stdout


def test_a_config_file_that_cannot_be_read_never_means_the_directorys_server(running):
    result = running.refork("stop", "-c", "other.yml", check=False)
    assert result.returncode == 1
    assert "other.yml: cannot read" in result.stderr
    assert running.status()["state"] == "running"


def test_a_refusal_by_the_server_fails_the_command(running):
    result = running.refork("kill", "id:99", check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert "99" in result.stderr


def test_top_shows_routes_and_stacks_and_kills_the_selected_worker(running):
    def tmux(*args, **options):
        return running.run("tmux", "-S", running.root / "tmux", *args, **options)

    def shows(pattern):
        return wait_until(lambda: re.search(pattern, tmux("capture-pane", "-p").stdout), pattern)

    spared, chosen = (w["pid"] for w in sorted(running.status()["workers"], key=lambda w: w["id"]))
    script = f"{shlex.quote(str(binary()))} top --interval 100ms; echo exit $?; exec cat"
    tmux("new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", script)
    try:
        shows(rf"1 +{chosen} ")
        running.get("/orders/7")
        tmux("send-keys", "r")
        shows(r"GET /orders/:id +1 ")
        tmux("send-keys", "s")
        shows("by requests")
        tmux("send-keys", "w", "b")
        shows(rf"pid {spared}, generation 0\) runs no request")
        tmux("send-keys", "w", "Down", "k")
        shows(rf"pid {chosen}\).*y/n")
        tmux("send-keys", "y")
        shows(rf"\n  1 +(?!{chosen})\d+ +0  idle")
        wait_until(lambda: not is_alive(chosen))
        assert is_alive(spared)
        tmux("send-keys", "q")
        shows("exit 0")
    finally:
        tmux("kill-server")


def test_stop_works_after_a_bad_edit_and_returns_once_the_monitor_has_gone(project):
    project.write({"app.py": WSGI_APP})
    server = project.start(binary(), "serve", *SMALL)
    project.write({"refork.yml": "workers: [\n"})
    failed = project.refork("reload", check=False)
    assert failed.returncode == 1
    assert "refork.yml:2" in failed.stderr
    project.refork("stop")
    assert not is_alive(server.pid)
    assert server.wait_for_exit() == 0


def test_a_server_started_inside_current_follows_it_to_the_next_release(project):
    releases = [project.root / "releases" / name for name in ("1", "2")]
    for workers, release in enumerate(releases, start=1):
        project.directory = release
        project.write({"app.py": WSGI_APP, "refork.yml": f"workers: {workers}\n"})
        project.run("python3", "-m", "venv", "--without-pip", "env")
    project.directory = current = project.root / "current"
    current.symlink_to(releases[0])
    project.env["VIRTUAL_ENV"] = releases[0] / "env"
    project.start(binary(), "serve", "--listen", "127.0.0.1:0", "--set", "refork.probation=0s")
    assert project.get() == str(releases[0] / "env")

    current.unlink()
    current.symlink_to(releases[1])
    project.refork("reload", cwd=releases[1])
    assert project.get() == str(releases[1] / "env")
    assert project.status()["pools"][0]["workers"] == 2


def test_a_reload_does_not_fall_back_to_the_defaults_unless_told_to(project):
    project.write({"app.py": WSGI_APP, "refork.yml": "env: {MODE: production}"})
    project.start(binary(), "serve", *SMALL, "--set", "refork.probation=0s")
    (project.directory / "refork.yml").unlink()
    result = project.refork("reload", check=False)
    assert (result.returncode, "has gone" in result.stderr) == (1, True)
    project.write({"refork.yml": "{}"})
    project.refork("reload")
