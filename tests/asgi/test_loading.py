"""Telling an ASGI app from a WSGI one, and what a user is told when it does not start."""

import json
import subprocess
from textwrap import dedent

import pytest

from support import PATIENCE, binary, runtimes, wait_until
from support.mocks.sentry import Sentry

SHOP = dedent("""
    import functools

    async def app(scope, receive, send):
        assert scope["type"] == "http"
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"asgi"})

    class Wrapper:
        async def __call__(self, *arguments):
            await app(*arguments)

    class Slotted:
        __slots__ = ("__call__",)
        def __init__(self):
            self.__call__ = Wrapper().__call__

    instance, slotted = Wrapper(), Slotted()
    opaque = lambda *arguments: app(*arguments)
    plain = lambda scope, receive, send: app(scope, receive, send)
    decorated = functools.wraps(app)(lambda *arguments: app(*arguments))
    make = lambda debug=False: app
    async def make_slowly(): return app
    version_2 = lambda scope: app
""")
WATCHED = dedent("""
    import os, sentry_sdk, shop
    from sentry_sdk.integrations.asgi import SentryAsgiMiddleware

    sentry_sdk.init(
        os.environ["DSN"], release="1", server_name="test", traces_sample_rate=1.0,
        auto_enabling_integrations=False,
    )
    app = SentryAsgiMiddleware(shop.app)
""")
FAILING = dedent("""
    from contextlib import asynccontextmanager
    from fastapi import FastAPI

    @asynccontextmanager
    async def lifespan(app):
        raise OSError("the database is down")
        yield

    app = FastAPI(lifespan=lifespan)
""")


@pytest.mark.parametrize(
    "name", ["app", "instance", "slotted", "plain", "decorated", "make", "make(True)"]
)
def test_an_app_is_known_by_what_it_takes_and_needs_no_lifespan(serve, name):
    server = serve(f"shop:{name}", {"workers": 1}, runtime=runtimes.PYTHON, files={"shop.py": SHOP})
    assert server.get().text == "asgi"
    assert not server.events("app")
    assert "1 worker of 1,000 tasks" in server.command("status").stdout


def test_an_app_that_does_not_show_its_interface_can_have_it_named(serve):
    config = {"workers": 1, "interface": "asgi"}
    server = serve("shop:opaque", config, runtime=runtimes.PYTHON, files={"shop.py": SHOP})
    assert server.get().text == "asgi"


def test_sentrys_middleware_is_known_for_asgi(serve):
    files = {"shop.py": SHOP, "watched.py": WATCHED}
    with Sentry() as sentry:
        config = {"workers": 1, "env": {"DSN": sentry.dsn}}
        server = serve("watched:app", config, runtime=runtimes.PYTHON, files=files)
        assert server.get().text == "asgi"
        server.command("stop")
        wait_until(lambda: sentry.counts()["transactions"] == 1)


@pytest.mark.parametrize(
    ("app", "config", "source", "message"),
    [
        ("make_slowly", {}, SHOP, "is an `async def` factory"),
        ("version_2", {}, SHOP, "(scope, receive, send) for ASGI 3"),
        ("app", {"threads": 4}, SHOP, "`threads` is not for ASGI apps"),
        ("app", {"interface": "wsgi"}, SHOP, "does not take (environ, start_response)"),
        ("app", {}, FAILING, "lifespan startup failed: OSError: the database is down"),
        ("app", {}, "import asyncio; asyncio.get_running_loop()", "do this in its lifespan"),
    ],
    ids=["async factory", "ASGI 2", "threads", "interface", "lifespan", "loop at import"],
)
def test_an_app_that_cannot_start_is_explained(serve, app, config, source, message):
    config = {"log": {"format": "text", "file": None}, **config}
    files = {"shop.py": source}
    server = serve(f"shop:{app}", config, runtime=runtimes.PYTHON, files=files, wait=False)
    assert server.wait_for_exit() != 0
    assert message in server.output()


def test_a_django_project_is_wsgi_unless_its_asgi_app_is_named(serve, tmp_path):
    python = runtimes.PYTHON.interpreter
    subprocess.run([python, "-m", "django", "startproject", "shop", tmp_path], check=True)
    for app, tasks in ((None, 0), ("shop.asgi", 1000)):
        server = serve(app, {"directory": tmp_path, "workers": 1}, runtime=runtimes.PYTHON)
        for _ in range(2):
            assert "Django administration" in server.get("/admin/login/").text
            server.command("promote")
        assert (server.status()["pools"][0]["tasks"], server.events("app")) == (tasks, [])


@pytest.fixture
def tool(tmp_path):
    (tmp_path / "app").mkdir()
    (tmp_path / "app/main.py").write_text(SHOP)
    (tmp_path / "refork.yml").write_text(json.dumps({"workers": 1, **runtimes.PYTHON.config()}))

    def run(*arguments):
        command = [binary(), *arguments, "--json", "--url=/"]
        return json.loads(subprocess.check_output(command, cwd=tmp_path, timeout=2 * PATIENCE))

    return run


def test_check_promotes_an_app_that_it_has_found(tool):
    assert tool("check")["findings"] == []


def test_tune_varies_the_workers_and_leaves_threads_alone(tool):
    result = tool(
        "tune", "--duration=1s", "--workers=1,2", "--refork-after=auto", "--clients=4", "--rate=50"
    )
    assert [trial["workers"] for trial in result["trials"]] == [1, 2]
    assert (result["left_out"], "threads" in result["config"]) == ([], False)
