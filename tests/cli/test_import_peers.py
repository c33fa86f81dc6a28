"""An import serves as the real Puma, Unicorn, gunicorn, uvicorn, Granian or uWSGI did."""

import contextlib
import os
import signal
import stat
import sys
from pathlib import Path

import pytest
import yaml

from support import Client, Daemon, binary, free_port, wait_until

RACK = """\
require "json"
run lambda { |env|
  seen = ENV.slice("RACK_ENV", "RAILS_ENV", "SHOP").merge(env.slice("PATH_INFO"))
  # Puma 5 sets rack.multithread before it has read its config.
  puma = env["puma.config"]
  seen[:threads] = puma ? puma.options[:max_threads] > 1 : env["rack.multithread"]
  [200, {}, [seen.merge(file: File.basename(__FILE__), directory: Dir.pwd).to_json]]
}
"""
PYTHON = """\
import importlib.util, json, os

def described(**seen):
    helper = importlib.util.find_spec("helper")
    seen |= {"helper": helper and os.path.abspath(helper.origin), "directory": os.getcwd()}
    return json.dumps(seen | {"SHOP": os.environ.get("SHOP")}).encode()

def wsgi(environ, start_response):
    start_response("200 OK", [])
    names = ("SCRIPT_NAME", "PATH_INFO", "wsgi.url_scheme", "wsgi.multithread")
    return [described(**{name: environ[name] for name in names})]

async def asgi(scope, receive, send):
    if scope["type"] == "http":
        body = described(**{name: scope[name] for name in ("root_path", "path", "scheme")})
        await send({"type": "http.response.start", "status": 200, "headers": []})
        await send({"type": "http.response.body", "body": body})

def make(settings=None, debug=False, final=False):
    return asgi
"""
APPS = {
    "config.ru": RACK,
    "other.ru": RACK,
    "shop.py": PYTHON,
    "site/shop.py": PYTHON,
    "src/helper.py": "",
    "lib/helper.py": "",
}
# Each has its `web:` line, its configs and its variables. All listen on loopback alone.
DEPLOYS = {
    "puma's config": (
        "puma",
        {
            "config/puma.rb": """\
bind "tcp://127.0.0.1:#{ENV.fetch("OTHER")}"
port ENV.fetch("PORT"), "127.0.0.1"
bind "unix://#{Dir.pwd}/shop.sock?umask=0117"
environment "production"
stdout_redirect "out.log", "out.log", true
""",
        },
        {"RAILS_ENV": "staging", "PUMA_MAX_THREADS": "1"},
    ),
    "puma's flags": (
        "SHOP=1 puma -qb tcp://127.0.0.1:$PORT -e staging -v other.ru >>web.log 2>&1",
        {
            "config/puma/staging.rb": 'bind "unix://unused.sock"\nthreads 1, 1\n',
            "config/puma/production.rb": "threads 2, 2\n",
        },
        {},
    ),
    "unicorn": (
        "unicorn -c unicorn.rb -E deployment -N -l 127.0.0.1:$OTHER -o 127.0.0.1 -p $PORT other.ru",
        {"unicorn.rb": 'listen "#{Dir.pwd}/shop.sock", umask: 0o117\n'},
        {"RAILS_ENV": "production"},
    ),
    "gunicorn's config": (
        "gunicorn --no-control-socket shop:wsgi",
        {
            "gunicorn.conf.py": """\
import os
host, port, directory, root_path = "127.0.0.2", os.environ["OTHER"], "site", "/api"
bind = [f"127.0.0.1:{port}", "127.0.0.1:" + os.environ["PORT"]]
pythonpath = "src,lib"
raw_env = ["SHOP=config"]
""",
        },
        {"FORWARDED_ALLOW_IPS": "127.0.0.9", "GUNICORN_CMD_ARGS": "--threads=2 -e SHOP=variable"},
    ),
    "gunicorn's flags": (
        "gunicorn --chdir site -b unix:shop.sock -m 0117 --no-control-socket -R shop:wsgi|cat",
        {
            "gunicorn.conf.py": "bind = 'unix:unused.sock'\nraw_env = ['SHOP=top']\n",
            "site/gunicorn.conf.py": "raw_env = ['SHOP=site']\n",
        },
        {"GUNICORN_CMD_ARGS": "--bind unix:unused.sock"},
    ),
    "uvicorn's flags": (
        "uvicorn --uds shop.sock --root-path /api --factory --access-log shop:make",
        {},
        {},
    ),
    "uvicorn's variables": (
        "UVICORN_PORT=$OTHER uvicorn --app-dir site --no-proxy-headers",
        {},
        {"UVICORN_APP": "shop:asgi", "UVICORN_ROOT_PATH": "/v1"},
    ),
    "granian": (
        "granian --interface asginl --port $PORT --working-dir site --factory --no-ws shop:make",
        {},
        {"GRANIAN_WORKERS": "1", "GRANIAN_PORT": "1"},
    ),
    "uwsgi's ini": (
        "uwsgi_python3 --master conf/uwsgi.ini",
        {
            "conf/uwsgi.ini": """\
[other]
threads = 1
[uwsgi]
; Placeholders, magic, logic and includes.
base = %d..
chdir = %(base)/site
module = shop
callable = wsgi
pp = %(base)/src
pp = %(base)/lib
for = $(PORT) $(OTHER)
http-socket = 127.0.0.1:%(_)
endfor =
if-env = KIND
env = SHOP=%(_)
endif =
if-not-env = KIND
env = SHOP=none
endif =
ini = :more
[more]
threads = 2 # for slow clients
""",
        },
        {"KIND": "books"},
    ),
    "uwsgi's flags": (
        "uwsgi_python3 -M -s shop.sock --protocol=http --chmod-socket=660 --manage-script-name"
        " --mount /api=shop:wsgi",
        {},
        {"UWSGI_ENV": "SHOP=variable"},
    ),
}


def listeners(daemon):
    """The addresses on which its processes listen."""
    sockets, found = set(), set()
    for pid in daemon.pids():
        for link in Path(f"/proc/{pid}/fd").glob("*"):
            with contextlib.suppress(FileNotFoundError):
                sockets.add(os.readlink(link))
    for table in ("tcp", "tcp6"):
        for row in map(str.split, Path("/proc/net", table).read_text().splitlines()):
            if row[3] == "0A" and f"socket:[{row[9]}]" in sockets:
                host, port = row[1].split(":")
                found.add(f"{'.'.join(map(str, bytes.fromhex(host)[::-1]))}:{int(port, 16)}")
    for row in map(str.split, Path("/proc/net/unix").read_text().splitlines()):
        if row[3] == "00010000" and f"socket:[{row[6]}]" in sockets:
            found.add(f"unix:{Path(row[7]).name}")
    return found


def observe(project, addresses):
    """What the app says at each address, and who may use each socket."""
    seen = {}
    for address in addresses:
        reachable, mode = address, None
        if address.startswith("unix:"):
            [path] = project.directory.rglob(address.removeprefix("unix:"))
            reachable, mode = f"unix:{path}", stat.S_IMODE(path.stat().st_mode)
        with Client(reachable) as client:
            said = client.get("/api/users", {"X-Forwarded-Proto": "https"}).json()
        seen[address] = said, mode
    return seen


@pytest.mark.parametrize("name", DEPLOYS)
def test_an_import_binds_and_passes_what_the_old_server_did(project, name):
    line, files, variables = DEPLOYS[name]
    project.write(APPS | files | {"Procfile": f"web: {line}\n"})
    path = f"{Path(sys.executable).parent}:/usr/bin:/bin"
    project.env |= variables | {"PATH": path, "PORT": free_port(), "OTHER": free_port()}
    config = project.refork("import").stdout
    listen = yaml.safe_load(config)["listen"]
    assert all(address.startswith(("127.0.0.1:", "unix:")) for address in listen)

    # The platform gives each start another port.
    project.env["PORT"] = free_port()
    command = ["env", *(f"{k}={v}" for k, v in project.env.items()), "sh", "-c", line]
    with Daemon(command, project.root / "old.log", cwd=project.directory) as old:

        def has_bound():
            old.require_running()
            return len(listeners(old)) >= len(listen)

        wait_until(has_bound, "the old server to listen")
        # Once it has answered, it has bound all that it will.
        observe(project, listeners(old))
        expected = observe(project, listeners(old))
        os.killpg(old.pid, signal.SIGKILL)
    for stale in project.directory.rglob("*.sock"):
        stale.unlink()

    project.write({"refork.yml": config})
    new = project.start(binary(), "serve", "--workers", "1")
    control = {address for address in listeners(new) if "shop" not in address and "unix" in address}
    assert len(control) == 1
    assert observe(project, listeners(new) - control) == expected
