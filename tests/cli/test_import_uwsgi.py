"""What `refork import` says of uWSGI's and Granian's settings."""

import re

import pytest

from cli.project import WSGI_APP
from cli.test_import import imported, note_on
from support import Client, Daemon, binary, free_port, wait_until

INI = """\
[uwsgi]
project = shop
module = %(project):app
socket = /run/%(project).sock
processes = 8
cheaper = 2
harakiri = 30 ; seconds
static-map = /static=%d/public
attach-daemon = celery -A shop worker
route = ^/admin basicauth:Admin,user:password
spooler = spool
secret = @(exec://touch ran)
logto = $(NOT_SET)/log
invented-later = 1
for-readline = variables
env = %(_)
endfor =
"""
NGINX = """
daemon off; pid nginx.pid; events {{}}
http {{ access_log off; server {{ listen 127.0.0.1:{port}; location / {{ {lines} }} }} }}
"""


@pytest.mark.parametrize("saved", [INI, "\ufeff" + INI.replace("\n", "\r\n")], ids=["lf", "crlf"])
def test_each_option_is_carried_over_or_listed(project, saved):
    settings, notes = imported(project, {"uwsgi.ini": saved})
    assert settings == {
        "app": "shop:app",
        "listen": ["unix:/run/shop.sock"],
        "static": {"/static": "public"},
        "workers": "2..8",
        "timeouts": {"request": "30"},
        "log": {"access": "on"},
        "jobs": {"daemon1": {"run": "celery -A shop worker"}},
    }
    assert "proxy_pass http://unix:/run/shop.sock;" in note_on(notes, "uwsgi.ini:4:")
    assert "WARNING" in note_on(notes, "uwsgi.ini:10: route")
    assert "$(NOT_SET)" in note_on(notes, "uwsgi.ini:13: logto")
    for subject in (":11: spooler", ":12: secret", ":14: invented-later", ":15: for-readline"):
        assert note_on(notes, subject)
    assert ": project" not in notes


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[app]\nmodule = shop\n", "no [uwsgi] section"),
        ("[uwsgi]\nini = uwsgi.ini\n", "includes itself"),
        ("[uwsgi]\nini = gone.ini\n", "gone.ini"),
        ("[uwsgi]\n" + "master = true\n" * 20_000, "10000 options"),
    ],
    ids=["section", "circle", "missing", "long"],
)
def test_a_file_that_cannot_be_read_is_refused(project, text, cause):
    project.write({"uwsgi.ini": text})
    result = project.refork("import", check=False)
    assert (result.returncode, result.stdout) == (1, "")
    assert cause in result.stderr


def test_the_printed_lines_work_in_nginx(project):
    port = free_port()
    project.write({"shop.py": WSGI_APP})
    command = ("uwsgi", "--socket", f"127.0.0.1:{free_port()}", "-w", "shop:app")
    result = project.refork("import", "--", *command)
    lines = re.search(r"with: (proxy_pass .*;) If", result.stderr)[1]
    files = {"refork.yml": result.stdout, "nginx.conf": NGINX.format(port=port, lines=lines)}
    project.write(files)
    project.start(binary(), "serve", "--workers", "1")
    nginx = ["/usr/sbin/nginx", "-e", "stderr", "-p", project.directory, "-c", "nginx.conf"]
    with Daemon(nginx, project.root / "nginx.log"):
        wait_until((project.directory / "nginx.pid").exists)
        with Client(f"127.0.0.1:{port}") as client:
            assert client.get("/").text == project.get()


def test_a_granian_command(project):
    command = (
        "granian --interface wsgi --host :: --workers 4 --blocking-threads 2 --http 1 --reload"
        " --static-path-mount public --workers-max-rss 300 --backpressure 4 shop.wsgi:app"
    )
    settings, notes = imported(project, {}, "--", *command.split())
    assert settings == {
        "app": "shop.wsgi:app",
        "interface": "wsgi",
        "listen": ["[::]:8000"],
        "static": {"/static": "public"},
        "watch": "on",
        "workers": "4",
        "threads": "2",
        "timeouts": {"request": "off"},
        "limits": {"worker_memory": "300MiB"},
        "http": {"http2": "off"},
        "proxy": {"trusted": []},
    }
    assert "limits.queue_length" in note_on(notes, "--backpressure")


def test_granians_own_interface_is_warned_of(project):
    _, notes = imported(project, {}, "--", "granian", "main:app")
    assert "WARNING" in note_on(notes, "does not serve rsgi")
