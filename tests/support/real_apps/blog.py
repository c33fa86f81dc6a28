"""A blog on what Rails 7.2's `rails new` makes, run under jemalloc as its Dockerfile does."""

import contextlib
import io
import secrets
import shutil
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import ClassVar
from urllib.parse import urlsplit

from PIL import Image

from .. import CACHE, Client, Postgres, Redis, Runtime, Server, wait_until
from ..mocks.memcached import Memcached
from ..mocks.s3 import S3
from ..mocks.sentry import Sentry
from ..paths import required
from . import cable
from .site import Site
from .stack import Counts, Stack, lay_over
from .visitor import Visitor, find, require

RAILS = Runtime("rails-7.2", CACHE / "rails-7.2/ruby")

# Debian 13 lacks Sprockets' Rails gem and those of the skipped parts.
_NEW = (
    "--database=postgresql --asset-pipeline=propshaft --skip-bundle --skip-git"
    " --skip-javascript --skip-dev-gems --skip-brakeman --skip-rubocop"
)
_AUTHORS = 20


def site(directory: Path) -> Site:
    env = {
        "RAILS_ENV": "production",
        "SECRET_KEY_BASE": secrets.token_hex(32),
        "LD_PRELOAD": "libjemalloc.so.2",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    return Site(directory, "config.ru", RAILS, env)


def install(site: Site) -> None:
    site.directory.mkdir(parents=True)
    site.run(required(RAILS.interpreter).with_name("usr") / "bin/rails", "new", ".", *_NEW.split())
    lay_over(site.directory, "blog", appended=("Gemfile", "config/environments/production.rb"))


class Blog(Stack):
    WRITES: ClassVar = {
        "posts": "posts where title like 'Journey %'",
        "comments": "comments where body like 'Journey %'",
        "variants": "active_storage_variant_records",
        "covers analysed": "active_storage_blobs where filename like '%.jpg'"
        " and metadata like '%\"width\":800%'",
        "variants analysed": "active_storage_blobs where metadata like '%\"width\":200%'",
        "jobs run at once": "notifications where subject_type = 'Comment'",
        "jobs run after a wait": "notifications where subject_type = 'Post'",
    }

    def __init__(self, site: Site, exits: contextlib.ExitStack) -> None:
        self.postgres = exits.enter_context(Postgres())
        self._sentry = exits.enter_context(Sentry())
        self._memcached = exits.enter_context(Memcached())
        services = {
            "DATABASE_URL": self.postgres.url,
            "REDIS_URL": exits.enter_context(Redis()).url,
            "MEMCACHE_SERVERS": self._memcached.address,
            "S3_URL": exits.enter_context(S3()).url,
            "SENTRY_DSN": self._sentry.dsn,
        }
        self.site = replace(site, env={**site.env, **services})
        # Every server finds Bootsnap's cache in the same state.
        shutil.rmtree(site.directory / "tmp/cache", ignore_errors=True)
        self.site.run("bin/rails", "active_storage:install", "assets:precompile", "db:prepare")

    def journey(self, client: Client, number: int) -> None:
        """Browses, publishes a post with a picture, sees its variant, and comments while
        subscribed. The comment's website is no URL, which the app reports to Sentry."""
        visitor, author = Visitor(client, "authenticity_token"), number % _AUTHORS + 1
        visitor.get("/", expect="<article")
        visitor.get(f"/posts/{number % 500 + 1}", expect="comment")
        visitor.get(f"/authors/{author}", expect=f"Author {author - 1}")
        visitor.get("/posts.json?q=garden", expect='"author"')

        title, shade = f"Journey {number} — café", number * 37 % 256
        fields = {"post[author_id]": str(author), "post[title]": title, "post[body]": "Hello."}
        cover = {"post[cover]": (f"{number}.jpg", _picture(shade))}
        post = visitor.submit(visitor.get("/posts/new"), "/posts", fields, cover)
        page = visitor.get(post, expect=title)
        _check_thumbnail(client, find(r'<img src="https://[^/]+([^"]+)"', page.text), shade)

        text = f"Journey {number} was here"
        comment = {"comment[name]": "Reader", "comment[website]": "no url", "comment[body]": text}
        post_id = post.removeprefix("/posts/")
        with cable.subscribed(client.address, "CommentsChannel", post_id=post_id) as comments:
            visitor.submit(page, f"{post}/comments", comment)
            require(text in comments.broadcast()["html"], f"{post} broadcast another comment")
        visitor.get(post, expect=text)

    @contextlib.contextmanager
    def watching(self, server: Server) -> Iterator[None]:
        """One client of the first generation hears the jobs of every later one, once each."""
        with cable.subscribed(server.address, "ActivityChannel") as activity:
            yield
            subjects = "select subject_type || ' ' || subject_id from notifications"
            sent = Counter(self.postgres.query(subjects).splitlines())
            heard = Counter(activity.broadcast()["subject"] for _ in sent.elements())
            require(heard == sent, f"jobs' broadcasts came twice: {heard - sent}")
        wait_until(self._cable_has_ended, "Sentry to hear of each websocket's end")
        require(int(self._memcached.stats()["get_hits"]), "memcached was not used")

    def _cable_has_ended(self) -> bool:
        """Action Cable sees to a closed websocket on a thread, which a stop could cut short."""
        names = Counter(each["transaction"] for each in self._sentry.items("transaction"))
        prefix = "ApplicationCable::Connection#"
        return names[f"{prefix}disconnect"] >= names[f"{prefix}connect"]

    def telemetry(self) -> Counts:
        require(not self._sentry.dropped(), f"Sentry's SDK dropped {self._sentry.dropped()}")
        return {f"Sentry {kind}": count for kind, count in self._sentry.counts().items()}


def _picture(shade: int) -> bytes:
    file = io.BytesIO()
    Image.new("L", (800, 600), shade).save(file, "JPEG")
    return file.getvalue()


def _check_thumbnail(client: Client, path: str, shade: int) -> None:
    """Active Storage makes the variant, stores it, and redirects to S3."""
    redirect = client.get(path)
    require(redirect.status == 302, f"the variant gave {redirect}")
    target = urlsplit(redirect.headers["location"])
    with Client(target.netloc) as s3:
        thumbnail = Image.open(io.BytesIO(s3.get(f"{target.path}?{target.query}").body))
    require(thumbnail.size == (200, 150), f"the variant measures {thumbnail.size}")
    require(abs(thumbnail.convert("L").tobytes()[0] - shade) <= 2, "it is another's variant")
