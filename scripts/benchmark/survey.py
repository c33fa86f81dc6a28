"""Open-source apps as they come from PyPI and Debian, each with a mix of writes and reads.

A request is written `METHOD PATH BODY`. `$serial` differs in each, and `$item` is one of ten.
"""

import base64
import contextlib
import itertools
import json
import random
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from string import Template

from support import CACHE, Postgres, Redis, Runtime
from support.paths import ROOT
from support.real_apps.site import PASSWORD, Site

from .traffic import Page
from .workload import Workload

_ITEMS = 10
_JSON = "Content-Type: application/json"
# Takes a site in an empty directory, and where to enter the services that it starts.
_SetUp = Callable[[Site, contextlib.ExitStack], Site]


@dataclass(frozen=True)
class _Surveyed(Workload):
    set_up: _SetUp | None = None
    # Those with `$item` are sent for each item.
    first: Sequence[str] = ()
    headers: tuple[str, ...] = (_JSON,)

    @contextlib.contextmanager
    def started(self) -> Iterator[Workload]:
        with contextlib.ExitStack() as exits:
            directory = Path(exits.enter_context(tempfile.TemporaryDirectory()))
            fresh = replace(self.site, directory=directory)
            yield replace(self, site=self.set_up(fresh, exits)) if self.set_up else self

    def first_pages(self) -> list[Page]:
        return [
            self._page(request, f"first-{item}", item)
            for request in self.first
            for item in range(1, (_ITEMS if "$item" in request else 1) + 1)
        ]

    def pages(self, seed: int) -> Iterator[Page]:
        dice = random.Random(seed)
        for serial in itertools.count():
            [request] = dice.choices(list(self.mix), list(self.mix.values()))
            yield self._page(request, str(serial), dice.randint(1, _ITEMS))

    def _page(self, request: str, serial: str, item: int) -> Page:
        method, path, *body = Template(request).substitute(serial=serial, item=item).split(" ", 2)
        return Page(path, method=method, body="".join(body), headers=self.headers)


def _basic(user: str) -> str:
    return "Authorization: Basic " + base64.b64encode(f"{user}:{PASSWORD}".encode()).decode()


def _site(name: str, app: str, *, is_asgi: bool = False) -> Site:
    subprocess.run([ROOT / "scripts/setup", "--survey"], check=True)
    interpreter = CACHE / "survey" / name / ("ruby" if app.endswith(".ru") else "bin/python")
    # No app may report its use, or find a program such as docker to run.
    env = {"DO_NOT_TRACK": "1", "no_proxy": "*", "PATH": str(interpreter.parent)}
    return Site(Path(), app, Runtime(name, interpreter), env, is_asgi)


def _with(site: Site, files: Mapping[str, str], **env: str) -> Site:
    for name, text in files.items():
        (site.directory / name).write_text(text)
    return replace(site, env={**site.env, "HOME": str(site.directory), **env})


def redmine(reads: Workload) -> Workload:
    note = '{"issue": {"notes": "Note $serial"}}'
    mix = {
        "GET /issues/1$item": 40,
        "GET /projects/project-1/issues": 20,
        "GET /projects/project-2/wiki/Page_1": 15,
        "GET /issues.json?project_id=project-3": 15,
        f"PUT /issues/4$item.json {note}": 10,
    }

    def set_up(site: Site, _exits: contextlib.ExitStack) -> Site:
        shutil.copytree(reads.site.directory, site.directory, symlinks=True, dirs_exist_ok=True)
        database = "instances/default/config/database.yml"
        settings = json.loads((site.directory / database).read_text())
        # Otherwise SQLite refuses one of two writers at once.
        settings["production"]["default_transaction_mode"] = "immediate"
        settings["production"]["database"] = str(site.directory / "instances/default/db.sqlite3")
        return _with(site, {database: json.dumps(settings)})

    return _Surveyed(reads.site, mix, set_up=set_up, headers=(_JSON, _basic("user0")))


def _tdiary() -> Workload:
    def set_up(site: Site, _exits: contextlib.ExitStack) -> Site:
        source = site.runtime.interpreter.with_name("usr") / "share/tdiary"
        shutil.copytree(source, site.directory, symlinks=True, dirs_exist_ok=True)
        digest = site.run("-e", "print ARGV[0].crypt('ab')", PASSWORD)
        settings = (source / "tdiary.conf.sample-en").read_text()
        own = f"@data_path = '{site.directory}/diary/'; @options['csrf_protection_method'] = 0"
        files = {
            "tdiary.conf": settings.replace("\nload_cgi_conf", f"\n{own}\nload_cgi_conf"),
            ".htpasswd": f"writer:{digest}\n",
        }
        return _with(site, files, RACK_ENV="production", LANG="C.UTF-8", RUBYOPT="-rpathname")

    day = "year=2026&month=1&day=$item&old=202601$item&title=Day"
    write = f"POST /update.rb {day}&body=Note+$serial%0AA+paragraph.&replace=1"
    mix = {write: 10, "GET /": 30, "GET /?date=202601": 30, "GET /update.rb": 30}
    form = "Content-Type: application/x-www-form-urlencoded"
    headers = form, _basic("writer")
    return _Surveyed(
        _site("tdiary", "config.ru"), mix, set_up=set_up, first=[write], headers=headers
    )


def _ihatemoney() -> Workload:
    def set_up(site: Site, exits: contextlib.ExitStack) -> Site:
        url = exits.enter_context(Postgres()).url.replace(":", "+psycopg2:", 1)
        # Its default hash would be nearly all that a request does.
        settings = f"SQLALCHEMY_DATABASE_URI = {url!r}\nPASSWORD_HASH_METHOD = 'pbkdf2:sha256:1000'"
        path = str(site.directory / "settings.cfg")
        return _with(site, {path: settings}, IHATEMONEY_SETTINGS_FILE_PATH=path)

    project = {"name": "flat", "id": "flat", "password": PASSWORD, "contact_email": "a@example.com"}
    bill = (
        '{"date": "2026-01-01", "what": "$serial", "payer": $item, "payed_for": [1], "amount": 9}'
    )
    first = [
        f"POST /api/projects {json.dumps(project)}",
        'POST /api/projects/flat/members {"name": "Member $item"}',
        f"POST /api/projects/flat/bills {bill}",
    ]
    mix = {
        first[-1]: 10,
        "GET /api/projects/flat/bills/$item": 40,
        "GET /api/projects/flat/members": 20,
        "GET /": 30,
    }
    site = _site("ihatemoney", "ihatemoney.wsgi")
    return _Surveyed(site, mix, set_up=set_up, first=first, headers=(_JSON, _basic("flat")))


def _isso() -> Workload:
    def set_up(site: Site, _exits: contextlib.ExitStack) -> Site:
        # At its start it tries to reach the site that it serves.
        settings = (
            "[general]\ndbpath = comments.db\nhost = http://127.0.0.1:1/\n[guard]\nenabled = false"
        )
        return _with(site, {"isso.cfg": settings}, ISSO_SETTINGS="isso.cfg")

    write = 'POST /new?uri=/post-$item {"text": "A *note*, $serial", "title": "Post"}'
    mix = {write: 10, "GET /?uri=/post-$item&limit=20": 60, 'POST /count ["/post-$item"]': 30}
    return _Surveyed(_site("isso", "isso.run"), mix, set_up=set_up, first=[write])


def _kinto() -> Workload:
    def set_up(site: Site, exits: contextlib.ExitStack) -> Site:
        url = exits.enter_context(Postgres()).url.replace(":", "+psycopg2:", 1)
        lines = ["[app:main]", "use = egg:kinto", "kinto.userid_hmac_secret = survey"]
        lines += ["multiauth.policies = basicauth"]
        for part in ("storage", "cache", "permission"):
            lines += [f"kinto.{part}_backend = kinto.core.{part}.postgresql"]
            lines += [f"kinto.{part}_url = {url}"]
        wsgi = "from pyramid.paster import get_app\n\napplication = get_app('kinto.ini')\n"
        site = _with(site, {"kinto.ini": "\n".join(lines), "wsgi.py": wsgi})
        site.run(site.runtime.interpreter.with_name("kinto"), "migrate", "--ini", "kinto.ini")
        return site

    records = "/v1/buckets/blog/collections/posts-$item/records"
    first = [
        "PUT /v1/buckets/blog {}",
        "PUT /v1/buckets/blog/collections/posts-$item {}",
        f'PUT {records}/post-$item {{"data": {{"title": "$serial"}}}}',
    ]
    mix = {
        f'POST {records} {{"data": {{"title": "$serial"}}}}': 10,
        f"GET {records}/post-$item": 50,
        f"GET {records}?_limit=20": 30,
        "GET /v1/": 10,
    }
    headers = _JSON, _basic("writer")
    return _Surveyed(_site("kinto", "wsgi"), mix, set_up=set_up, first=first, headers=headers)


def _optuna() -> Workload:
    def set_up(site: Site, exits: contextlib.ExitStack) -> Site:
        url = exits.enter_context(Postgres()).url.replace(":", "+psycopg2:", 1)
        wsgi = f"import optuna_dashboard\n\napplication = optuna_dashboard.wsgi({url!r})\n"
        site = _with(site, {"wsgi.py": wsgi})
        study = f"optuna.create_study(storage={url!r})"
        trials = "optimize(lambda trial: trial.suggest_float('x', 0, 1), n_trials=10)"
        site.run("-c", f"import optuna\nfor _ in range({_ITEMS}): {study}.{trials}")
        return site

    mix = {
        'POST /api/studies {"study_name": "$serial", "directions": ["minimize"]}': 5,
        "GET /api/studies/$item": 65,
        "GET /api/meta": 10,
        "GET /dashboard": 20,
    }
    return _Surveyed(_site("optuna", "wsgi"), mix, set_up=set_up)


def _radicale() -> Workload:
    def set_up(site: Site, _exits: contextlib.ExitStack) -> Site:
        settings = (
            "[auth]\ntype = none\n[storage]\nfilesystem_folder = data\n[logging]\nlevel = error"
        )
        return _with(site, {"config": settings}, RADICALE_CONFIG="config")

    event = "UID:$item\nDTSTAMP:20260101T000000Z\nDTSTART:20260101T090000Z\nSUMMARY:$serial"
    calendar = f"BEGIN:VCALENDAR\nVERSION:2.0\nBEGIN:VEVENT\n{event}\nEND:VEVENT\nEND:VCALENDAR\n"
    write = f"PUT /writer/work/$item.ics {calendar}"
    mix = {write: 10, "GET /writer/work/$item.ics": 50, "PROPFIND /writer/work/": 30}
    mix["GET /writer/work/"] = 10
    first, headers = ["MKCALENDAR /writer/work/", write], (_basic("writer"), "Depth: 1")
    return _Surveyed(
        _site("radicale", "radicale:application"), mix, set_up=set_up, first=first, headers=headers
    )


def _mcp() -> Workload:
    def set_up(site: Site, _exits: contextlib.ExitStack) -> Site:
        return _with(
            site, {"main.py": Path(__file__).with_name("apps").joinpath("notes_mcp.py").read_text()}
        )

    def call(method: str, **params: object) -> str:
        return "POST /mcp " + json.dumps(
            {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        )

    mix = {
        call("tools/call", name="add_note", arguments={"text": "Note $serial"}): 10,
        call("tools/call", name="find_notes", arguments={"word": "$item"}): 60,
        call("tools/list"): 30,
    }
    headers = _JSON, "Accept: application/json, text/event-stream"
    return _Surveyed(_site("mcp", "main:app", is_asgi=True), mix, set_up=set_up, headers=headers)


def _mlflow() -> Workload:
    def set_up(site: Site, exits: contextlib.ExitStack) -> Site:
        url = exits.enter_context(Postgres()).url.replace(":", "+psycopg2:", 1)
        stores = {"_MLFLOW_SERVER_FILE_STORE": url, "_MLFLOW_SERVER_REGISTRY_STORE": url}
        artifacts = {"_MLFLOW_SERVER_ARTIFACT_ROOT": str(site.directory)}
        return _with(site, {}, MLFLOW_DISABLE_TELEMETRY="true", **stores, **artifacts)

    api = "/api/2.0/mlflow"
    run = f'POST {api}/runs/create {{"experiment_id": "$item", "run_name": "$serial"}}'
    first = [f'POST {api}/experiments/create {{"name": "Experiment $item"}}', run]
    mix = {
        run: 10,
        f"GET {api}/experiments/get?experiment_id=$item": 40,
        f'POST {api}/runs/search {{"experiment_ids": ["$item"], "max_results": 10}}': 30,
        f"GET {api}/experiments/search?max_results=20": 20,
    }
    site = _site("mlflow", "mlflow.server.fastapi_app:app", is_asgi=True)
    return _Surveyed(site, mix, set_up=set_up, first=first)


def _prefect() -> Workload:
    def set_up(site: Site, exits: contextlib.ExitStack) -> Site:
        url = exits.enter_context(Postgres()).url.replace(":", "+asyncpg:", 1)
        redis = exits.enter_context(Redis())
        # As its manual has it for a server of several workers.
        env = {
            "PREFECT_API_DATABASE_CONNECTION_URL": url,
            "PREFECT_API_DATABASE_MIGRATE_ON_START": "false",
            "PREFECT_API_BLOCKS_REGISTER_ON_START": "false",
            "PREFECT_MESSAGING_BROKER": "prefect_redis.messaging",
            "PREFECT_MESSAGING_CACHE": "prefect_redis.messaging",
            "PREFECT_REDIS_MESSAGING_HOST": redis.host,
            "PREFECT_REDIS_MESSAGING_PORT": str(redis.port),
            "PREFECT_SERVER_DOCKET_URL": redis.url,
            "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
            "PREFECT_UI_ENABLED": "false",
        }
        site = _with(site, {}, **env)
        site.run("-m", "prefect", "server", "database", "upgrade", "-y")
        return site

    write = 'POST /api/flows/ {"name": "flow-$serial"}'
    mix = {
        write: 10,
        "GET /api/flows/name/flow-$item": 40,
        'POST /api/flows/filter {"limit": 20}': 30,
        "POST /api/flow_runs/count {}": 20,
    }
    app = "prefect.server.api.server:create_app(webserver_only=True)"
    first = [write.replace("$serial", "$item")]
    return _Surveyed(_site("prefect", app, is_asgi=True), mix, set_up=set_up, first=first)


APPS: dict[str, tuple[str, Callable[[], Workload]]] = {
    "tdiary": ("tDiary 5, Rack", _tdiary),
    "ihatemoney": ("I Hate Money 7.2, WSGI", _ihatemoney),
    "isso": ("Isso 0.14, WSGI", _isso),
    "kinto": ("Kinto 26.5, WSGI", _kinto),
    "optuna": ("Optuna Dashboard 0.21, WSGI", _optuna),
    "radicale": ("Radicale 3.9, WSGI", _radicale),
    "mcp": ("Two tools on the MCP SDK 2.3, ASGI", _mcp),
    "mlflow": ("MLflow 3.18, ASGI", _mlflow),
    "prefect": ("Prefect 3.9, ASGI", _prefect),
}
