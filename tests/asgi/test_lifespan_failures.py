"""A lifespan that ends before it is told to."""

from textwrap import dedent

import pytest

from support import runtimes
from support.python_apps import run

CONSUMING = dedent("""
    import anyio, contextlib, os, fastapi

    held = {}

    async def consume(scope):
        while not os.path.exists(f"outage.{os.getpid()}") and not os.path.exists("outage"):
            await anyio.sleep(0.01)
        ENDING

    @contextlib.asynccontextmanager
    async def lifespan(app):
        held["pool"] = "open"
        try:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(consume, tasks.cancel_scope)
                yield
                tasks.cancel_scope.cancel()
        finally:
            held.clear()

    app = fastapi.FastAPI(lifespan=lifespan)

    @app.get("/")
    async def home():
        return held["pool"]
""")
CRASH = "raise ConnectionError('the broker went away')"
CARELESS = dedent("""
    async def app(scope, receive, send):
        if scope["type"] == "lifespan":
            await receive()
            await send({"type": "lifespan.startup.complete"})
        assert scope["type"] == "http"
        await send({"type": "http.response.start", "status": 204})
        await send({"type": "http.response.body"})
""")


def start(serve, source):
    config = {"workers": 1, "refork": {"probation": "0s"}}
    return serve(None, config, runtime=runtimes.PYTHON, files={"main.py": source})


@pytest.mark.parametrize(
    ("ending", "cause"), [(CRASH, "the broker went away"), ("scope.cancel()", "ended before")]
)
def test_a_worker_whose_lifespan_has_ended_is_replaced(serve, ending, cause):
    server = start(serve, CONSUMING.replace("ENDING", ending))
    [pid] = server.worker_pids()
    (server.directory / f"outage.{pid}").touch()
    assert cause in str(server.wait_for_event("app", pid=pid))
    assert server.get().json() == "open"
    gone = server.wait_for_event("worker_exit", pid=pid)
    assert (gone["reason"], gone["status"]) == ("crash", "status 0")


def test_requests_wait_while_new_lifespans_keep_crashing(serve):
    server = start(serve, CONSUMING.replace("ENDING", CRASH))
    (server.directory / "outage").touch()
    server.wait_for_event("spawn_failed", 2)
    with server.raw() as connection:
        connection.send(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n")
        (server.directory / "outage").unlink()
        assert connection.response().json() == "open"


def test_the_requests_in_hand_finish_and_a_carried_lifespan_is_watched_too(probe):
    server = probe(startup="lifespan = asyncio.current_task()")
    server.command("promote")
    pid = run(server, "lifespan.cancel(); await asyncio.sleep(0.05); result = os.getpid()")
    assert server.wait_for_event("worker_exit", pid=pid)["reason"] == "crash"
    assert run(server, "result = lifespan.done()") is False


def test_a_lifespan_that_never_waits_for_its_shutdown_costs_no_worker(serve):
    server = start(serve, CARELESS)
    assert server.get().status == 204
    assert not server.events("worker_exit")
