"""The site that `wagtail start` makes, with its production settings."""

import random
import secrets
from pathlib import Path

from .. import Client, Runtime, runtimes
from .site import PASSWORD, USERS, Site
from .visitor import Visitor, find, require

SEED = Path(__file__).with_name("wagtail_seed.py")

# The seed's pages follow the root, the home page and their own section.
FIRST_PAGE_ID = 5

# Rows that each journey adds, once each.
WRITES = {
    "revisions": "wagtailcore_revision where object_str like 'Journey %'",
    "uploads": "wagtaildocs_document where title like 'journey-%'",
}


def site(directory: Path, runtime: Runtime = runtimes.PYTHON) -> Site:
    env = {"DJANGO_SETTINGS_MODULE": "mysite.settings.production"}
    return Site(directory, "mysite.wsgi:application", runtime, env)


def install(site: Site, postgres_port: int | None, size: int) -> None:
    """Makes `size` pages, in PostgreSQL or else in SQLite."""
    site.directory.mkdir(parents=True)
    start = Site(site.directory, site.app, site.runtime)
    start.run("-m", "wagtail.bin.wagtail", "start", "mysite", ".")

    local = [
        f"SECRET_KEY = {secrets.token_hex(32)!r}",
        "ALLOWED_HOSTS = ['127.0.0.1']",
        "WAGTAIL_ENABLE_UPDATE_CHECK = False",
    ]
    if postgres_port:
        database = {"ENGINE": "django.db.backends.postgresql", "CONN_MAX_AGE": 600}
        database |= {"HOST": "127.0.0.1", "PORT": postgres_port}
        database |= {"NAME": "postgres", "USER": "postgres"}
        local.append(f"DATABASES = { {'default': database} }")
    (site.directory / "mysite/settings/local.py").write_text("\n".join(local) + "\n")

    site.run("manage.py", "collectstatic", "--no-input")
    site.run("manage.py", "migrate")
    seed = f"import runpy; runpy.run_path({str(SEED)!r})['seed']({size}, {USERS}, {PASSWORD!r})"
    site.run("manage.py", "shell", "--command", seed)


def journey(client: Client, number: int) -> None:
    """Logs in, edits and publishes a page, uploads a document, searches and logs out."""
    visitor, own = Visitor(client, "csrfmiddlewaretoken"), number % USERS
    account = {"username": f"user{own}", "password": PASSWORD}
    visitor.submit(visitor.get("/admin/login/"), "/admin/login/", account)
    visitor.get("/admin/", expect=f"user{own}")

    title, editor = f"Journey {number} — café", f"/admin/pages/{FIRST_PAGE_ID + own}/edit/"
    fields = {"title": title, "slug": f"page-{own}", "action-publish": "action-publish"}
    visitor.submit(visitor.get(editor), editor, fields)
    visitor.get(f"/section/page-{own}/", expect=title)

    name, upload = f"journey-{number}", random.randbytes(300_000)
    form = visitor.get("/admin/documents/add/")
    visitor.submit(
        form, "/admin/documents/add/", {"title": name}, {"file": (f"{name}.zip", upload)}
    )
    listing = visitor.get("/admin/documents/?ordering=-created_at")
    download = visitor.get(find(rf'href="(/documents/\d+/{name}\.zip)"', listing.text))
    require(download.body == upload, f"{name}.zip came back changed")

    visitor.get("/search/?query=journey", expect="Journey")
    visitor.submit(form, "/admin/logout/", {})
