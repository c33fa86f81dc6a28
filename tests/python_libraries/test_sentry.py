"""Sentry's SDK against a mock of its server: everything is counted once."""

from time import sleep

import pytest

from python_libraries.library_app import ask, refork_under_load, refuse_promotion, start
from support import PATIENCE, wait_until
from support.mocks.sentry import Sentry, SlowSentry
from support.steps import promote, stop

APP = """
    import sentry_sdk, sentry_sdk.logger, sentry_sdk.metrics
    from sentry_sdk.integrations.wsgi import SentryWsgiMiddleware

    sentry_sdk.init(
        os.environ["DSN"], release="1", server_name="test", traces_sample_rate=1.0,
        auto_enabling_integrations=False, transport_queue_size=10_000, attach_stacktrace=False,
        {options}
    )

    def handle(token):
        sentry_sdk.capture_message(token)
        sentry_sdk.logger.info("seen")
        sentry_sdk.metrics.count("seen", 1)
        return token
"""
KINDS = ("events", "transactions", "sessions", "log", "trace_metric")
WRAPPER = "application = SentryWsgiMiddleware(application)"


def start_app(dsn, config=None, options=""):
    source = APP.format(options=options)
    return start(source, config, wrapper=WRAPPER, DSN=dsn)


def counts(sentry):
    batched = {kind: sentry.items(kind) for kind in ("log", "trace_metric")}
    return sentry.counts() | {
        kind: sum(len(batch["items"]) for batch in batches) for kind, batches in batched.items()
    }


@pytest.mark.parametrize(
    ("threads", "options"),
    [
        (1, ""),
        (3, "profile_session_sample_rate=1.0, profile_lifecycle='trace'"),
        (1, "default_integrations=False"),
    ],
    ids=["plain", "threads and profiler", "no exit handler"],
)
def test_each_count_equals_the_requests(threads, options):
    with Sentry() as sentry, start_app(sentry.dsn, {"threads": threads}, options) as server:
        requests = refork_under_load(server)
        stop(server)
        assert counts(sentry) == dict.fromkeys(KINDS, requests)


def test_a_mold_that_sets_it_up_in_a_hook_goes_on_sending():
    hooks = """
import os
def after_mold_fork(server, mold):
    import sentry_sdk
    sentry_sdk.init(os.environ["DSN"], server_name="test", auto_enabling_integrations=False)
def before_fork(server, worker):
    import sentry_sdk
    sentry_sdk.capture_message("from the mold")
"""
    config = {"workers": 1, "hooks": "hooks.py"}
    with Sentry() as sentry:
        with start("handle = str", config, files={"hooks.py": hooks}, DSN=sentry.dsn) as server:
            wait_until(lambda: sentry.items("event"), "the mold's event")
            stop(server)
        assert sentry.counts()["events"] == 1


def test_a_send_that_hangs_is_neither_cut_nor_repeated():
    with SlowSentry() as sentry, start_app(sentry.dsn, {"workers": 1}) as server:
        ask(server, "first")
        assert sentry.reached.wait(PATIENCE)
        refuse_promotion(server)
        assert sentry.open_connections == {1}
        ask(server, "second")

        sentry.released.set()
        promote(server)
        stop(server)
        assert counts(sentry) == dict.fromkeys(KINDS, 2)


class DistantSentry(Sentry):
    def answer(self, request):
        sleep(0.2)
        return super().answer(request)


def test_a_worker_that_is_rolled_away_sends_all_of_its_backlog():
    with (
        DistantSentry() as sentry,
        start_app(sentry.dsn, {"workers": 1}, "shutdown_timeout=0.1") as server,
    ):
        for number in range(8):
            ask(server, number)
        promote(server)
        wait_until(lambda: counts(sentry) == dict.fromkeys(KINDS, 8), "the backlog")
