"""`refork import`, and what is said to someone who comes from another server."""

import json
import os
import re
import signal
import sys

import pytest
import yaml
from gunicorn.config import KNOWN_SETTINGS
from uvicorn import main as uvicorn_command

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
        "env": {"RACK_ENV": "production"},
        "listen": ["127.0.0.1:${PORT:-3000}", "unix:tmp/café.sock"],
        "listener": {"backlog": "64"},
        "pid_file": "tmp/pids/server.pid",
        "workers": "2",
        "threads": "7",
        "timeouts": {"request": "off"},
        "jobs": {"solid_queue": {"run": "bin/jobs"}},
    }
    assert "jobs.solid_queue" in note_on(notes, "config/puma.rb:9: plugin")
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


@pytest.mark.parametrize("is_installed", [True, False])
def test_each_name_of_gunicorns_is_carried_or_listed_and_no_other_is(project, is_installed):
    if not is_installed:
        project.write({"gunicorn.py": "raise ImportError"})
    # A value of its own for each, to be found in the result.
    values = {setting.name: str(700 + at) for at, setting in enumerate(KNOWN_SETTINGS)}
    values |= {"raw_env": "A=699", "bind": "127.0.0.1:698", "port": "696", "directory": "695"}
    config = "".join(f"{name} = {value!r}\n" for name, value in values.items())
    settings, notes = imported(
        project, {"gunicorn.conf.py": config}, "--interpreter", sys.executable
    )
    unseen = {
        name
        for name, value in values.items()
        if value[-3:] not in str(settings) and f"gunicorn.conf.py: {name}:" not in notes
    }
    assert unseen == {"port", "directory", "proxy_protocol"}
    assert settings["proxy"]["protocol"] == "true"


def test_no_switch_of_the_real_servers_takes_the_app_for_its_value(project):
    def ruby_switches(program):
        # Unicorn's help has lost the argument of this one.
        usage = project.run(program, "--help").stdout.replace("--listen", "--listen ADDRESS")
        rows = re.findall(r"^ +(?:(-\w), )?(--[\w\[\]-]+)(?:  |$)", usage, re.M)
        return [flag.replace("[no-]", "") for row in rows for flag in row if flag]

    stored = [it for it in KNOWN_SETTINGS if (it.action or "").startswith("store_")]
    toggles = [it for it in uvicorn_command.params if getattr(it, "is_flag", False)]
    switches = {
        "gunicorn": [flag for setting in stored for flag in setting.cli],
        "uvicorn": [flag for it in toggles for flag in it.opts + it.secondary_opts],
        "puma": ruby_switches("puma"),
        "unicorn": ruby_switches("unicorn"),
    }
    for program, listed in switches.items():
        flags = [flag for flag in listed if flag not in ("-h", "--help", "-v", "-V", "--version")]
        assert len(flags) > 5
        line = " ".join(f"{flag} word{number}" for number, flag in enumerate(flags))
        settings, notes = imported(project, {"Procfile": f"web: {program} {line}"})
        assert settings["app"].removesuffix("()") == "word0"
        assert [it for at, it in enumerate(flags) if at and f" word{at}:" not in notes] == []


def test_what_a_translation_has_not_used_of_a_call_is_listed(project):
    config = """\
pidfile "a.pid", "spare", later: 1
bind "tcp://127.0.0.1:81?low_latency=true&backlog=5"
bind "tcp://127.0.0.1:82?backlog=6"
bind "ftp://127.0.0.1:83"
@options[:secret_knob] = 1
ENV["TOKEN"] = "hunter2"
timeout 5
"""
    project.env["PUMA_FIBER_PER_REQUEST"] = "1"
    settings, notes = imported(project, {"config/puma.rb": config})
    assert settings["listen"] == ["127.0.0.1:81", "127.0.0.1:82"]
    assert (settings["listener"], settings["timeouts"]) == ({"backlog": "5"}, {"request": "off"})
    for subject in (
        "spare",
        "later",
        "low_latency",
        ":3: bind",
        "ftp",
        "knob",
        "TOKEN",
        ":7: timeout",
    ):
        assert note_on(notes, subject)
    assert note_on(notes, "PUMA_FIBER_PER_REQUEST")
    assert "hunter2" not in notes


def test_port_and_web_concurrency_count_only_where_they_did(project):
    project.env |= {"PORT": "3000", "WEB_CONCURRENCY": "2"}
    config = """\
bind "tcp://127.0.0.2:3000"
port ENV["PORT"], "127.0.0.1"
workers ENV["WEB_CONCURRENCY"].to_i * 2
"""
    settings, notes = imported(project, {"config/puma.rb": config})
    assert settings["listen"] == ["127.0.0.2:3000", "127.0.0.1:${PORT:-3000}"]
    assert settings["workers"] == "4"
    assert "is fixed" in note_on(notes, "puma.rb:3: workers")


GTHREAD = "threads = 2\n"


@pytest.mark.parametrize(
    ("name", "config", "section", "expected", "noted"),
    [
        ("g.py", "keepalive = 75", "timeouts", {"request": "30"}, ": keepalive"),
        ("g.py", GTHREAD + "keepalive = 2", "timeouts", {"request": "off"}, "502"),
        ("g.py", GTHREAD + "keepalive = 75", "timeouts", {"request": "off", "idle": "75"}, "limit"),
        ("g.py", GTHREAD + "timeout = 300", "timeouts", {"request": "off"}, "300 seconds"),
        ("g.py", "import os; os.environ['A'] = '1'", "env", None, "variable A"),
        ("p.rb", 'stdout_redirect "out", "err", true', "log", {"file": "err"}, "one `log.file`"),
        ("p.rb", 'stdout_redirect nil, "err"', "log", {"file": "err"}, "appends"),
        ("p.rb", 'directory "a"; pidfile "#{Dir.pwd}/a/pid"', "pid_file", "pid", "flags"),
    ],
)
def test_a_setting_keeps_its_meaning(project, name, config, section, expected, noted):
    settings, notes = imported(project, {name: config}, name)
    assert settings.get(section) == expected
    assert noted in notes


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("p.rb", 'ssl_bind "127.0.0.1", 1, cert: "c", key: "k", verify_mode: "force_peer"'),
        ("p.rb", 'bind "ssl://127.0.0.1:1?cert=c&key=k&verify_mode=peer"'),
        ("g.py", "import ssl\ncertfile, keyfile, cert_reqs = 'c', 'k', ssl.CERT_REQUIRED"),
        ("Procfile", "web: uvicorn a:b --ssl-certfile c --ssl-keyfile k --ssl-cert-reqs 2"),
    ],
)
def test_the_loss_of_client_certificates_is_warned_of(project, name, config):
    project.write({name: config})
    result = project.refork("import", name)
    assert yaml.safe_load(result.stdout)["tls"] == {"certificate": "c", "key": "k"}
    for text in (result.stdout, result.stderr):
        assert "anyone who can connect" in note_on(text, "WARNING")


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
            {"app": "main:app", "listen": ["0.0.0.0:${PORT:-5000}"], "watch": "on"},
            "for development",
        ),
        (
            "pip install gunicorn;gunicorn -R shop:app>web.log 2>&1|logger -t gunicorn",
            {"app": "shop:app", "listen": ["127.0.0.1:82"]},
            "`>web.log`",
        ),
        (
            "bin/rails s -e production",
            {"env": {"RAILS_ENV": "production"}, "listen": ["0.0.0.0:${PORT:-1234}"]},
            "WEB_CONCURRENCY",
        ),
        (
            "RAILS_ENV=staging bin/rails s -e production",
            {"env": {"RAILS_ENV": "staging"}},
            "Rails prefers",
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
        ({"Procfile": "web: gunicorn $FLAGS shop:app"}, "needs $FLAGS"),
        ({"Procfile": "web: gunicorn -w $(nproc) shop:app"}, "another command"),
        ({"Procfile": "web: gunicorn -c gone.py shop:app"}, "cannot import gone.py: No such file"),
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
        (["--reload"], "watch"),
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
