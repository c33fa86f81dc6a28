"""A shop on what `django-admin startproject` makes, with a Celery worker beside it."""

import contextlib
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from prometheus_client.parser import text_string_to_metric_families

from .. import Client, Daemon, Postgres, Redis, Server, runtimes
from ..mocks.http import Echo
from ..mocks.otlp import Otlp
from ..mocks.sentry import Sentry
from .site import Site
from .stack import Counts, Stack, lay_over
from .visitor import Visitor, require

_OTEL_METRICS = ("http.server.request.duration", "shop.items_sold")
_PROMETHEUS_SAMPLES = ("shop_request_seconds_count", "shop_orders_total", "shop_running")


def site(directory: Path) -> Site:
    # Otherwise scikit-learn starts no thread on a machine of one physical core.
    env = {"DJANGO_SETTINGS_MODULE": "shop.settings", "OMP_NUM_THREADS": "2"}
    return Site(directory, "shop.wsgi:application", runtimes.PYTHON, env)


def install(site: Site) -> None:
    site.directory.mkdir(parents=True)
    replace(site, env={}).run("-m", "django", "startproject", "shop", ".")
    lay_over(site.directory, "shop", appended=("shop/settings.py",))
    site.run("train.py")


class Shop(Stack):
    WRITES: ClassVar = {"orders": "catalog_order", "Celery tasks run": "catalog_receipt"}

    def __init__(self, site: Site, exits: contextlib.ExitStack) -> None:
        scratch = Path(exits.enter_context(tempfile.TemporaryDirectory(prefix="refork-")))
        self.postgres = exits.enter_context(Postgres())
        self._sentry = exits.enter_context(Sentry())
        self._otlp = exits.enter_context(Otlp())
        self._payments = exits.enter_context(Echo())
        self._scraped: Counts = {}
        env = {
            **site.env,
            "DATABASE_PORT": str(self.postgres.port),
            "REDIS_URL": exits.enter_context(Redis()).url,
            "PAYMENTS_URL": self._payments.url,
            "SENTRY_DSN": self._sentry.dsn,
            "OTEL_EXPORTER_OTLP_ENDPOINT": self._otlp.url,
        }
        replace(site, env=env).run("manage.py", "seed")
        celery = [str(site.runtime.interpreter), "-m", "celery", "--app=shop", "worker", "-Psolo"]
        exits.enter_context(Daemon(celery, scratch / "celery.log", env, cwd=site.directory))
        (scratch / "prometheus").mkdir()
        env["PROMETHEUS_MULTIPROC_DIR"] = str(scratch / "prometheus")
        self.site = replace(site, env=env)

    def journey(self, client: Client, number: int) -> None:
        """Browses, asks the model for a delivery time, and orders. The order's coupon is unknown,
        which the app reports to Sentry."""
        visitor, product = Visitor(client, "csrfmiddlewaretoken"), f"/products/{number % 500 + 1}/"
        visitor.get(f"/?page={number % 25 + 1}", expect="500 products")
        visitor.get("/?q=garden", expect="<article>")
        visitor.get("/products.json", expect='"price"')
        page = visitor.get(product, expect="Reviews")
        visitor.get(f"{product}delivery/", expect=" days</td>")

        fields = {"email": f"user{number}@example.com", "quantity": "2", "coupon": "EXPIRED"}
        order = visitor.submit(page, f"{product}order/", fields)
        visitor.get(order, expect=f"paid as /charges/{fields['email']}")

    @contextlib.contextmanager
    def watching(self, server: Server) -> Iterator[None]:
        yield
        scrape = server.get("/metrics")
        require(scrape.status == 200, f"/metrics gave {scrape}")
        families = text_string_to_metric_families(scrape.text)
        samples = [sample for family in families for sample in family.samples]
        for name in _PROMETHEUS_SAMPLES:
            self._scraped[f"Prometheus {name}"] = sum(s.value for s in samples if s.name == name)

    def telemetry(self) -> Counts:
        return {
            **{f"Sentry {kind}": count for kind, count in self._sentry.counts().items()},
            "OpenTelemetry spans": self._otlp.spans().total(),
            **{f"OpenTelemetry {name}": self._otlp.total(name) for name in _OTEL_METRICS},
            **self._scraped,
            "calls through httpx": len(self._payments.requests),
        }
