"""`refork import`, and what is said to someone who comes from another server."""

import json
import os
import signal

import pytest
import yaml
from gunicorn.config import KNOWN_SETTINGS

from cli.project import RACK_APP, SMALL, WSGI_APP
from support import Client, binary, free_port, runtimes

PUMA = """\
puts "not for refork.yml"
count = Integer(ENV.fetch("RAILS_MAX_THREADS") { 3 })
threads 1, count
workers 2
port ENV.fetch("PORT", 3000), "127.0.0.1"
bind "unix://tmp/café.sock?backlog=64"
environment "production"
pidfile File.expand_path("../tmp/pids/server.pid", __dir__)
plugin :solid_queue
cluster do
  before_worker_boot { raise "a hook was run" }
  after_worker_fork { }
end
first_data_timeout 0
invented_later 1
"""
UNICORN = """\
worker_processes 3
listen "/run/shop.sock", backlog: 32, tcp_nopush: true
listen 8081
pid "unicorn.pid"
stderr_path "log/err.log"
after_fork { |server, worker| }
"""
GUNICORN = """\
import os

bind = ["[::1]:" + os.environ.get("PORT", "8001"), "unix:app.sock"]
workers = int(os.getenv("WEB_CONCURRENCY", "2"))
timeout = 45
max_requests = 1000
forwarded_allow_ips = "*"
raw_env = ["MODE=a=b: #c"]
accesslog = errorlog = "-"
loglevel = "WARNING"
database_password = "hunter2"

def post_fork(server, worker):
    raise RuntimeError
"""


def imported(project, files, *args):
    """The settings and the notes."""
    project.write(files)
    before = sorted(project.directory.rglob("*"))
    result = project.refork("import", *args)
    assert sorted(project.directory.rglob("*")) == before
    return yaml.load(result.stdout, yaml.BaseLoader), result.stderr


def note_on(notes, subject):
    [line] = (line for line in notes.splitlines() if subject in line)
    return line


def test_a_puma_config(project):
    project.env["RAILS_MAX_THREADS"] = "7"
    settings, notes = imported(project, {"config/puma.rb": PUMA})
    assert settings == {
        "env": {"RAILS_ENV": "production", "RACK_ENV": "production"},
        "listen": ["127.0.0.1:${PORT:-3000}", "unix:tmp/café.sock"],
        "listener": {"backlog": "64"},
        "pid_file": "tmp/pids/server.pid",
        "workers": "2",
        "threads": "7",
        "timeouts": {"request": "off"},
    }
    assert "bin/jobs" in note_on(notes, "config/puma.rb:9: plugin solid_queue")
    assert "hook after_worker_fork" in note_on(notes, "config/puma.rb:11:")
    assert "in the master" in note_on(notes, "config/puma.rb:12: after_worker_fork")
    for subject in ("first_data_timeout", "invented_later", "RAILS_MAX_THREADS", "no time limit"):
        assert note_on(notes, subject)


def test_an_environment_that_follows_a_variable_is_not_fixed(project):
    config = 'environment ENV.fetch("RAILS_ENV") { "development" }\n'
    settings, notes = imported(project, {"config/puma.rb": config})
    assert (settings.get("env"), settings["threads"]) == (None, "5")
    assert "RAILS_ENV" in note_on(notes, "config/puma.rb:1: environment")


def test_unicorn_and_pitchfork_configs(project):
    settings, notes = imported(project, {"server.rb": UNICORN}, "server.rb")
    assert settings == {
        "listen": ["unix:/run/shop.sock", "0.0.0.0:8081"],
        "listener": {"backlog": "32"},
        "pid_file": "unicorn.pid",
        "workers": "3",
        "timeouts": {"request": "60"},
        "log": {"file": "log/err.log"},
    }
    assert note_on(notes, "tcp_nopush")
    config = "refork_after [50, 100, false]\ntimeout 30, cleanup: 5\n"
    settings, _ = imported(project, {"config/pitchfork.rb": config})
    assert settings["refork"] == {"after": ["50", "100", "stop"]}
    assert settings["timeouts"] == {"request": "30", "cleanup": "5"}


def test_a_gunicorn_config(project):
    settings, notes = imported(project, {"gunicorn.conf.py": GUNICORN})
    assert settings == {
        "env": {"MODE": "a=b: #c"},
        "listen": ["[::1]:${PORT:-8001}", "unix:app.sock"],
        "timeouts": {"request": "45"},
        "limits": {"worker_requests": "1000"},
        "proxy": {"trusted": ["all", "unix"]},
        "log": {"access": "-", "level": "warn"},
    }
    assert "after_worker_fork" in note_on(notes, "post_fork")
    assert "WEB_CONCURRENCY" in note_on(notes, ": workers")
    assert "password" not in notes


def test_no_setting_of_gunicorns_is_passed_over_in_silence(project):
    def outcome(config):
        project.write({"gunicorn.conf.py": config})
        result = project.refork("import")
        return result.stdout + result.stderr

    names = {setting.name for setting in KNOWN_SETTINGS} - {"config"}
    together = outcome("".join(f"{name} = '7'\n" for name in names))
    for name in (name for name in names if f": {name}:" not in together):
        value = "A=7" if name == "raw_env" else "7"
        assert outcome(f"{name} = {value!r}") != outcome(""), name


@pytest.mark.parametrize(
    ("line", "expected", "noted"),
    [
        (
            "bundle exec puma -t 2:4 -p ${PORT:-3000} -e ${RACK_ENV:-development} -w3",
            {"threads": "4", "listen": ["0.0.0.0:${PORT:-3000}"], "workers": "3", "env": None},
            "environment",
        ),
        (
            "jemalloc.sh bin/rails server -b 127.0.0.1 -p $PORT",
            {"threads": "9", "listen": ["127.0.0.1:${PORT:-5000}"]},
            "jemalloc.sh",
        ),
        (
            "python manage.py migrate && A=1 gunicorn --preload shop.wsgi -b :81 --log-file - -t 9",
            {"app": "shop.wsgi", "listen": ["0.0.0.0:81"], "env": {"A": "1"}, "workers": "6"},
            "manage.py migrate",
        ),
        (
            "gunicorn 'shop:make()' --threads=4 --certfile c.pem --keyfile k.pem",
            {"listen": ["https://127.0.0.1:82"], "timeouts": {"request": "off"}},
            "no time limit",
        ),
        (
            "uvicorn main:app --host 0.0.0.0 --port $PORT --reload",
            {"app": "main:app", "listen": ["0.0.0.0:${PORT:-5000}"]},
            "refork reload",
        ),
    ],
)
def test_a_procfiles_flags_win_over_the_servers_own_config(project, line, expected, noted):
    files = {
        "Procfile": f"\ufeffrelease: false\r\nweb: {line}\r\n",
        "config/puma.rb": "threads 9, 9\nport 1234\n",
        "gunicorn.conf.py": "workers = 6\nbind = '127.0.0.1:82'\n",
    }
    settings, notes = imported(project, files)
    assert {key: settings.get(key) for key in expected} == expected
    assert noted in notes


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({}, "found no config"),
        ({"config/puma.rb": "", "config/unicorn.rb": ""}, "several configs"),
        ({"config/puma.rb": 'threads 1\nENV.fetch("SECRET")'}, "puma.rb:2"),
        ({"config/puma.rb": "threads 1\nexit"}, "did not run to its end"),
        ({"gunicorn.conf.py": "import missing_package"}, "missing_package"),
        ({"Procfile": "web: node server.js"}, "runs none of"),
        ({"Procfile": "worker: sidekiq"}, "no `web:` line"),
    ],
)
def test_what_cannot_be_imported_prints_its_cause_and_no_config(project, files, cause):
    project.write(files)
    result = project.refork("import", check=False)
    assert (result.returncode, result.stdout, cause in result.stderr) == (1, "", True)


def test_what_was_imported_serves_on_port_and_keeps_a_pid_file(project):
    project.write({"config/puma.rb": PUMA, "config.ru": RACK_APP, "tmp/.keep": ""})
    project.write({"refork.yml": project.refork("import").stdout})
    project.env["PORT"] = port = free_port()
    assert f"127.0.0.1:{port}" in project.refork("config", "--check").stdout
    pid_file = project.directory / "tmp/pids/server.pid"
    killed = project.start(binary(), "serve")
    os.kill(killed.pid, signal.SIGKILL)
    killed.wait_for_exit()

    server = project.start(binary(), "serve")
    assert project.status()["listen"][0] == f"127.0.0.1:{port}"
    assert project.refork("serve", check=False).returncode == 1
    project.refork("check", "--url", "/")
    assert (project.get(), pid_file.read_text()) == ("rack", f"{server.pid}\n")
    assert "does not read" not in server.output()
    project.refork("stop")
    assert not pid_file.exists()


def test_a_pid_file_replaces_no_other_file(project):
    project.write({"config.ru": RACK_APP})
    result = project.refork("serve", *SMALL, "--set", "pid_file=config.ru", check=False)
    assert "pid_file: cannot write" in result.stderr
    assert (project.directory / "config.ru").read_text() == RACK_APP


def events(server, name):
    records = (json.loads(line) for line in server.output().splitlines() if line.startswith("{"))
    return [record for record in records if record["event"] == name]


def test_serve_says_once_what_it_does_not_read_and_names_the_environment(project):
    project.write({"config/puma.rb": PUMA, "config.ru": RACK_APP})
    project.env |= {"RAILS_MAX_THREADS": "5", "RACK_ENV": "development"}
    server = project.start(binary(), "serve", *SMALL, "--log-format", "json")
    project.get()
    project.refork("promote")
    project.refork("stop")
    [unread], [environment] = events(server, "unread_config"), events(server, "environment")
    assert unread["unread"] == ["config/puma.rb", "RAILS_MAX_THREADS"]
    assert (environment["name"], environment["level"]) == ("development", "warn")


@pytest.mark.parametrize(
    ("args", "hint"),
    [
        (["--bind", "127.0.0.1:1"], "use --listen"),
        (["-b", "127.0.0.1:1"], "use --listen"),
        (["--max-requests=1000"], "--set limits.worker_requests="),
        (["--preload"], "always loaded before the fork"),
        (["--reload"], "refork reload"),
        (["-t", "5"], "for Puma's -t, use --threads; for gunicorn's, use --timeout"),
        (["-e", "production"], "--env RAILS_ENV=production"),
        (["-c", "gunicorn.conf.py"], "refork import gunicorn.conf.py"),
        (["-C", "config/puma.rb"], "refork import config/puma.rb"),
        (["--wrokers", "2"], "--workers"),
    ],
)
def test_another_servers_flag_gets_a_hint(project, args, hint):
    project.write({"config/puma.rb": PUMA, "gunicorn.conf.py": GUNICORN})
    result = project.refork("serve", *args, check=False)
    assert result.returncode != 0
    assert hint in result.stderr


def test_each_hook_of_gunicorns_that_never_runs_is_warned_of(serve):
    names = [
        "on_starting",
        "when_ready",
        "child_exit",
        "on_exit",
        "pre_request",
        "nworkers_changed",
    ]
    files = {"app.py": WSGI_APP, "hooks.py": "".join(f"def {it}(*_): pass\n" for it in names)}
    server = serve("app:app", {"hooks": "hooks.py"}, runtime=runtimes.PYTHON, files=files)
    warnings = [event["message"] for event in server.events(level="warn")]
    assert [sum(name in message for message in warnings) for name in names] == [1] * len(names)


def test_with_every_peer_trusted_a_client_still_cannot_choose_its_address(serve):
    app = 'run ->(env) { [200, {}, [env.values_at("rack.url_scheme", "REMOTE_ADDR").join(" ")]] }'
    config = {"proxy": {"trusted": "all"}}
    server = serve("config.ru", config, runtime=runtimes.RUBY, files={"config.ru": app})
    headers = {"X-Forwarded-For": "192.0.2.66, 198.51.100.1", "X-Forwarded-Proto": "https"}
    with Client(server.address) as client:
        assert client.get("/", headers).text == "https 198.51.100.1"
