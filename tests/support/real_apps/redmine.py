"""Debian's Redmine, in a copy with an instance, a database and a bundle of its own."""

import json
import random
import secrets
import shutil
from pathlib import Path

from .. import CACHE, Client, Runtime, runtimes
from ..paths import required
from .site import PASSWORD, USERS, Site
from .visitor import Visitor, find, require

SEED = Path(__file__).with_name("redmine_seed.rb")
RUBY_YJIT = Runtime("ruby-3.3-yjit", CACHE / "debian-13/ruby")
RUBY_3_4 = Runtime("ruby-3.4-yjit", CACHE / "redmine-ruby-3.4/ruby")

# Rows that each journey adds, once each.
WRITES = {
    "issues": "issues where subject like 'Journey %'",
    "comments": "journals where notes like 'Journey %'",
    "uploads": "attachments where filename like 'journey-%'",
}

# Redmine's own place for more gems. Its Gemfile adds only the system instance's database gem.
_GEMFILE_LOCAL = """
%w[{}].each {{ |name| gem name, require: false if dependencies.none? {{ _1.name == name }} }}
"""


def site(directory: Path, runtime: Runtime = runtimes.RUBY) -> Site:
    """On the system's Ruby it is the system's Redmine, and otherwise Debian 13's Redmine 6."""
    return Site(directory, "config.ru", runtime, {"RAILS_ENV": "production"})


def install(site: Site, postgres_port: int | None, size: int) -> None:
    """Makes `size` issues, in PostgreSQL or else in SQLite."""
    root = Path("/") if site.runtime == runtimes.RUBY else CACHE / "debian-13"
    system_state = shutil.ignore_patterns("Gemfile.lock", "instances", "database.yml")
    shutil.copytree(required(root / "usr/share/redmine"), site.directory, ignore=system_state)

    instance = site.directory / "instances/default"
    for folder in ("config", "files", "log", "public/plugin_assets", "tmp"):
        (instance / folder).mkdir(parents=True)
    database = {"adapter": "sqlite3", "database": str(instance / "db.sqlite3"), "timeout": 5000}
    if postgres_port:
        database = {"adapter": "postgresql", "host": "127.0.0.1", "port": postgres_port}
        database |= {"database": "postgres", "username": "postgres"}
    (instance / "config/database.yml").write_text(json.dumps({"production": database}))
    (instance / "config/secret_key.txt").write_text(secrets.token_hex(32))
    gems = "pg" if postgres_port else "sqlite3"
    if site.runtime == RUBY_3_4:
        gemfile = site.directory / "Gemfile"
        widened = gemfile.read_text().replace("'< 3.4.0'", "'< 3.5.0'")
        gemfile.write_text(widened.replace("'csv', '~> 3.2.2'", "'csv'"))
    else:
        gems += " puma unicorn"
    (site.directory / "Gemfile.local").write_text(_GEMFILE_LOCAL.format(gems))

    site.run("-rbundler/setup", "-e", "")  # writes Gemfile.lock
    site.run("bin/rails", "db:migrate", "SCHEMA=/dev/null")
    site.run("bin/rails", "runner", SEED, str(size), str(USERS), PASSWORD)


def journey(client: Client, number: int) -> None:
    """Logs in, browses, files an issue with an attachment, comments and logs out."""
    visitor, user = Visitor(client, "authenticity_token"), f"user{number % USERS}"
    visitor.submit(visitor.get("/login"), "/login", {"username": user, "password": PASSWORD})
    visitor.get("/my/page", expect=f">{user}</a>")
    visitor.get("/projects/project-0/issues", expect="issue-")

    subject, upload = f"Journey {number} — café", random.randbytes(300_000)
    issue = visitor.submit(
        visitor.get("/projects/project-0/issues/new"),
        "/projects/project-0/issues",
        {"issue[subject]": subject, "issue[description]": "Filed *during* a roll."},
        {"attachments[1][file]": (f"journey-{number}.bin", upload)},
    )
    page = visitor.get(issue, expect=subject)
    download = visitor.get(find(r'href="(/attachments/download/[^"]+)"', page.text))
    require(download.body == upload, f"the attachment of {issue} came back changed")

    comment = f"Journey {number} was here"
    visitor.submit(page, issue, {"_method": "patch", "issue[notes]": comment})
    visitor.submit(visitor.get(issue, expect=comment), "/logout", {})
