"""The apps that are measured, and the mix of pages that each is sent."""

import atexit
import contextlib
import functools
import shutil
import sys
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from support import CACHE, Postgres, Runtime, runtimes
from support.real_apps import blog, depot, redmine, shop, wagtail
from support.real_apps.site import Site
from support.real_apps.stack import Stack

from . import jobs, superset, survey
from .delay import delayed
from .workload import SIZE, Workload

_SMALL_APPS = Path(__file__).with_name("apps")
_PYTHON_3_13 = Runtime("python-3.13", CACHE / "venv-3.13/bin/python")
_RUBY_3_3 = Runtime("ruby-3.3", CACHE / "ruby-3.3/bin/ruby", ("rack3",))
# For each of PostgreSQL's answers. It makes a request wait for about half of its time.
_DELAY_SECONDS = 0.001

# Shares of 100. The fields are filled in at random for each request.
_REDMINE = {
    "/issues/{item}": 36,
    "/projects/project-{project}/issues?page={page}": 14,
    "/projects/project-{project}/issues?set_filter=1&status_id=*&sort=updated_on:desc": 6,
    "/projects/project-{project}/wiki/Page_{wiki}": 14,
    "/projects/project-{project}": 8,
    "/projects/project-{project}/news": 4,
    "/projects/project-{project}/time_entries": 3,
    "/projects/project-{project}/search?q={word}&titles_only=1": 3,
    "/issues.json?project_id=project-{project}": 5,
    "/projects": 3,
    "/": 4,
}
_WAGTAIL = {
    "/section/page-{index}/": 45,
    "/": 10,
    "/search/?query={word}": 15,
    "/admin/": 6,
    "/admin/pages/3/": 5,
    "/admin/pages/4/?p={page}": 1,
    "/admin/pages/{page_id}/history/": 8,
    "/admin/documents/": 4,
    "/admin/users/": 3,
    "/admin/reports/site-history/": 3,
}
_REDMINE_RARE = """
    /news /news/1 /activity /login /account/register /account/lost_password /robots.txt /versions/1
    /time_entries /projects.json /trackers.json /issue_statuses.json /projects/project-0/activity
    /projects/project-0/roadmap /projects/project-0/files /projects/project-0/documents
    /projects/project-0/issues/report /projects/project-0/issues/calendar
    /projects/project-0/wiki/index /projects/project-0/wiki/date_index
"""
_WAGTAIL_RARE = """
    account images groups groups/new sites sites/new redirects redirects/add collections
    collections/add users/new jsi18n pages/search workflows/list workflows/tasks/index
    reports/locked reports/aging-pages reports/page-types-usage reports/workflow
    reports/workflow_tasks
"""
_BLOG = {
    "/posts/{item}": 45,
    "/": 15,
    "/posts?page={page}": 10,
    "/posts?q={word}": 10,
    "/authors/{author}": 10,
    "/posts.json?page={page}": 7,
    "/posts/new": 3,
}
_SHOP = {
    "/products/{item}/": 45,
    "/": 15,
    "/?page={page}": 10,
    "/?q={word}": 15,
    "/products.json": 7,
    "/products/{item}/delivery/": 5,
    "/admin/login/": 3,
}
_DEPOT = {
    "/{kind}/{item}": 45,
    "/{kind}?page={page}": 20,
    "/{kind}?q={word}": 15,
    "/owners/{author}": 10,
    "/reports/{kind}": 10,
}
_SUPERSET = {
    "/api/v1/chart/{item}": 25,
    "/api/v1/chart/?q=(page:{page})": 15,
    "/api/v1/dashboard/?q=(page:{page})": 10,
    "/api/v1/dashboard/{author}": 10,
    "/api/v1/dashboard/{author}/charts": 15,
    "/api/v1/dataset/1": 10,
    "/api/v1/database/": 5,
    "/dashboard/list/": 10,
}
_EDITOR_SESSION = """
from django.contrib.auth.models import User
from django.test import Client
client = Client()
client.force_login(User.objects.get(username="user0"))
session = client.session
session.set_expiry(10**9)
session.save()
open("session", "w").write(session.session_key)
"""


def _installed(name: str, app: ModuleType, *args: Runtime, finish: str = "") -> Site:
    """Installs into the cache, and again when the seed changes."""
    site: Site = app.site(CACHE / "sites" / name, *args)
    stamp, seed = site.directory / "seeded-with", app.SEED.read_text()
    if not stamp.exists() or stamp.read_text() != seed:
        print(f"installing and seeding {name}, which takes a minute", file=sys.stderr)
        shutil.rmtree(site.directory, ignore_errors=True)
        app.install(site, None, SIZE)
        if finish:
            site.run("manage.py", "shell", "--command", finish)
        stamp.write_text(seed)
    return site


def _redmine(name: str, runtime: Runtime) -> Workload:
    site = _installed(name, redmine, runtime)
    (site.directory / "instances/default/log/production.log").write_text("")
    return Workload(site, _REDMINE, rare_paths=tuple(_REDMINE_RARE.split()))


def _redmine_on_3_4(*, jemalloc: bool) -> Workload:
    load = _redmine("redmine6-3.4", redmine.RUBY_3_4)
    env = {**load.site.env, "LD_PRELOAD": "libjemalloc.so.2"} if jemalloc else load.site.env
    return replace(load, site=replace(load.site, env=env), has_peers=False)


def _delayed_redmine() -> Workload:
    """Its database lasts as long as the benchmark, so it is installed anew each time."""
    exits = contextlib.ExitStack()
    atexit.register(exits.close)
    postgres = exits.enter_context(Postgres())
    site = redmine.site(CACHE / "sites/redmine6-delayed", redmine.RUBY_YJIT)
    print("installing and seeding Redmine on PostgreSQL, which takes a minute", file=sys.stderr)
    shutil.rmtree(site.directory, ignore_errors=True)
    redmine.install(site, postgres.port, SIZE)
    postgres.query("analyze")
    port = exits.enter_context(delayed(postgres.port, _DELAY_SECONDS))
    settings = site.directory / "instances/default/config/database.yml"
    settings.write_text(settings.read_text().replace(f": {postgres.port},", f": {port},"))
    return Workload(site, _REDMINE)


def _wagtail(name: str, runtime: Runtime) -> Workload:
    site = _installed(name, wagtail, runtime, finish=_EDITOR_SESSION)
    cookie = f"sessionid={(site.directory / 'session').read_text()}"
    rare_paths = tuple(f"/admin/{page}/" for page in _WAGTAIL_RARE.split())
    return Workload(site, _WAGTAIL, cookie, rare_paths)


def _generated(name: str, app: ModuleType, stack: type[Stack], mix: Mapping[str, int]) -> Workload:
    site: Site = app.site(CACHE / "sites" / name)
    shutil.rmtree(site.directory, ignore_errors=True)
    app.install(site)
    return Workload(site, mix, stack=stack)


def _blog_with_sidekiq_on_3_4() -> Workload:
    load = jobs.added(_generated("blog-sidekiq-3.4", blog, blog.Blog, _BLOG))
    # It needs a native ffi, and no request of the benchmark uses it.
    gemfile = load.site.directory / "Gemfile"
    gemfile.write_text(gemfile.read_text().replace('\ngem "image_processing"', ""))
    ruby = Runtime("rails-7.2-on-3.4", CACHE / "rails-ruby-3.4/ruby")
    return replace(load, site=replace(load.site, runtime=ruby))


def _small(app: str, runtime: Runtime, *, is_asgi: bool = False) -> Workload:
    return Workload(Site(_SMALL_APPS, app, runtime, {"RACK_ENV": "production"}, is_asgi))


APPS: dict[str, tuple[str, Callable[[], Workload]]] = {
    "redmine5": ("Redmine 5, Ruby 3.1", lambda: _redmine("redmine5", runtimes.RUBY)),
    "redmine6": ("Redmine 6, Ruby 3.3 with YJIT", lambda: _redmine("redmine6", redmine.RUBY_YJIT)),
    "redmine6-delayed": ("Redmine 6 on a delayed PostgreSQL", _delayed_redmine),
    "redmine6-3.4": ("Redmine 6, Ruby 3.4 with YJIT", lambda: _redmine_on_3_4(jemalloc=False)),
    "redmine6-jemalloc": (
        "Redmine 6, Ruby 3.4 with YJIT and jemalloc",
        lambda: _redmine_on_3_4(jemalloc=True),
    ),
    "wagtail": ("Wagtail, Python 3.11", lambda: _wagtail("wagtail", runtimes.PYTHON)),
    "wagtail-3.13": ("Wagtail, Python 3.13", lambda: _wagtail("wagtail-3.13", _PYTHON_3_13)),
    "superset": (
        "Superset, Python 3.12",
        lambda: Workload(_installed("superset", superset), _SUPERSET),
    ),
    "blog": ("The Rails 7.2 blog", lambda: _generated("blog", blog, blog.Blog, _BLOG)),
    "shop": ("The Django shop", lambda: _generated("shop", shop, shop.Shop, _SHOP)),
    "blog-sidekiq": (
        "The blog with Sidekiq, Ruby 3.3",
        lambda: jobs.added(_generated("blog-sidekiq", blog, blog.Blog, _BLOG)),
    ),
    "blog-sidekiq-3.4": ("The blog with Sidekiq, Ruby 3.4", _blog_with_sidekiq_on_3_4),
    "shop-celery": (
        "The shop with Celery",
        lambda: jobs.added(_generated("shop-celery", shop, shop.Shop, _SHOP)),
    ),
    "depot": (
        "The FastAPI depot, Python 3.11",
        lambda: _generated("depot", depot, depot.Depot, _DEPOT),
    ),
    "redmine6-api": (
        "Redmine 6, Ruby 3.3 with YJIT",
        lambda: survey.redmine(_redmine("redmine6", redmine.RUBY_YJIT)),
    ),
    **survey.APPS,
    "hello-asgi": ("ASGI", lambda: _small("hello_asgi:app", runtimes.PYTHON, is_asgi=True)),
    "hello-rack": ("Rack", lambda: _small("hello.ru", runtimes.RUBY)),
    "hello-wsgi": ("WSGI", lambda: _small("hello:app", runtimes.PYTHON)),
    "mixed": ("Ruby 3.1", lambda: _small("mixed.ru", runtimes.RUBY)),
    "mixed-wsgi": ("Python", lambda: _small("mixed:app", runtimes.PYTHON)),
    "mixed-ruby4": ("Ruby 4.0", lambda: _small("mixed.ru", runtimes.RUBY_4)),
    "churn-3.1": ("A churning cache, Ruby 3.1", lambda: _small("churn.ru", runtimes.RUBY)),
    "churn-3.3": ("A churning cache, Ruby 3.3", lambda: _small("churn.ru", _RUBY_3_3)),
    "churn-3.4": ("A churning cache, Ruby 3.4", lambda: _small("churn.ru", runtimes.RUBY_3_4)),
    "churn-4.0": ("A churning cache, Ruby 4.0", lambda: _small("churn.ru", runtimes.RUBY_4)),
    "churn-3.11": ("A churning cache, Python 3.11", lambda: _small("churn:app", runtimes.PYTHON)),
    "churn-3.13": ("A churning cache, Python 3.13", lambda: _small("churn:app", _PYTHON_3_13)),
}


@functools.cache
def workload(app: str) -> Workload:
    return APPS[app][1]()
