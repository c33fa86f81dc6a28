"""ASGI's HTTP messages, beyond what the conformance suite asks of every mold."""

import gzip
import json
from textwrap import dedent

import pytest

from support import runtimes, wait_until
from support.python_apps import lines, run

SCOPE = """
    async def scope_of(scope, receive, send):
        import copy, json
        body = json.dumps(copy.deepcopy(scope), default=lambda it: repr(it)[2:-1])
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": body.encode()})
    shop = scope_of
"""
FASTAPI = dedent("""
    import asyncio, time
    from pathlib import Path
    from fastapi import BackgroundTasks, FastAPI
    from fastapi.middleware.gzip import GZipMiddleware
    from fastapi.responses import FileResponse, StreamingResponse

    app = FastAPI()
    app.add_middleware(GZipMiddleware)

    @app.middleware("http")
    async def passing(request, call_next):
        return await call_next(request)

    def wait_in_thread():
        Path("began").touch()
        while not Path("gate").exists():
            time.sleep(0.01)

    def finish():
        wait_in_thread()
        Path("finished").touch()

    @app.get("/background")
    async def background(tasks: BackgroundTasks):
        tasks.add_task(finish)

    @app.get("/sync")
    def sync(tasks: BackgroundTasks):
        wait_in_thread()
        tasks.add_task(finish)

    @app.get("/events")
    async def events():
        async def never():
            try:
                await asyncio.Event().wait()
                yield ""
            finally:
                Path("finished").touch()
        return StreamingResponse(never(), media_type="text/event-stream")

    @app.get("/file")
    async def file():
        return FileResponse("main.py")

    @app.get("/raise")
    async def fail():
        raise KeyError("planted")
""")


@pytest.fixture
def fastapi(serve):
    def start(config=None):
        config = {"workers": 1, **(config or {})}
        return serve(None, config, runtime=runtimes.PYTHON, files={"main.py": FASTAPI})

    return start


def wait_for_file(server, name):
    wait_until((server.directory / name).exists, name)


def test_the_scope_has_the_request_as_it_was_sent(probe):
    server = probe(boot=SCOPE, startup="state['pool'] = 1")
    with server.raw() as connection:
        connection.send(
            b"GET /scope_of/a%2Fb%C3%A9?x=%20 HTTP/1.1\r\nX-Tag: 1\r\nCookie: a=1\r\n"
            b"Host: shop.test\r\nx-TAG: 2\r\n\r\n"
        )
        scope, port = connection.response().json(), connection.socket.getsockname()[1]
    assert scope["headers"].pop()[0] == "x-request-start"
    assert {key: value for key, value in scope.items() if not key.startswith("refork.")} == {
        "type": "http",
        "asgi": {"version": "3.0", "spec_version": "2.3"},
        "http_version": "1.1",
        "method": "GET",
        "scheme": "http",
        "path": "/scope_of/a/bé",
        "raw_path": "/scope_of/a%2Fb%C3%A9",
        "query_string": "x=%20",
        "root_path": "",
        "headers": [["host", "shop.test"], ["x-tag", "1"], ["cookie", "a=1"], ["x-tag", "2"]],
        "client": ["127.0.0.1", port],
        "server": ["127.0.0.1", int(server.address.rpartition(":")[2])],
        "state": {"pool": 1},
        "extensions": {"http.response.early_hint": {}},
    }


def test_an_underscored_header_arrives_unless_it_would_pass_for_another(probe):
    server = probe(boot=SCOPE)
    forged = ("X_Forwarded_For", "Content_Length", "Transfer_Encoding", "x_user")
    headers = {"Api_Key": "k", "X-User": "ada", **dict.fromkeys(forged, "1")}
    seen = server.get("/scope_of", headers=headers).json()["headers"]
    assert [pair for pair in seen if "_" in pair[0]] == [["api_key", "k"]]


@pytest.mark.parametrize("first", [b"", b"one"])
def test_a_body_of_none_is_empty_and_the_apps_framing_is_ignored(probe, first):
    boot = f"""
        async def relayed(scope, receive, send):
            headers = [(b"transfer-encoding", b"chunked"), (b"content-length", b"1")]
            await send({{"type": "http.response.start", "status": 200, "headers": headers}})
            for body, more in (({first!r}, True), (None, True), (None, False)):
                await send({{"type": "http.response.body", "body": body, "more_body": more}})
    """
    server = probe(boot=boot)
    assert server.get("/relayed").body == first
    assert not server.events("app")


def test_each_request_has_its_own_copy_of_the_state(probe):
    server = probe(startup="state['pool'] = []")
    run(server, "scope['state']['user'] = 1; scope['state']['pool'].append(1)")
    assert run(server, "result = scope['state']") == {"pool": [1]}


def test_the_root_path_is_in_the_path_whether_or_not_a_proxy_took_it_off(probe):
    server = probe({"env": {"SCRIPT_NAME": "/shop/"}}, boot=SCOPE)
    for target in ("/shop/items", "/items"):
        scope = server.get(target).json()
        assert (scope["root_path"], scope["path"]) == ("/shop", "/shop/items")
        assert scope["raw_path"] == "/shop/items"


def test_a_configured_root_path_goes_before_every_path(probe):
    server = probe({"asgi": {"root_path": "/shop"}, "env": {"SCRIPT_NAME": "/other"}}, boot=SCOPE)
    for target in ("/shop/items", "/items"):
        scope = server.get(target).json()
        assert scope["root_path"] == "/shop"
        assert scope["path"] == scope["raw_path"] == f"/shop{target}"


def test_a_disconnect_comes_when_the_client_leaves_or_the_response_ends(probe, each_loop):
    boot = """
        async def poll(scope, receive, send):
            await receive()
            note("waiting")
            if scope["query_string"]:
                await send({"type": "http.response.start", "status": 204})
                await send({"type": "http.response.body"})
            note((await receive())["type"])
    """
    server = probe(boot=boot, runtime=each_loop)
    with server.raw() as connection:
        connection.send(b"GET /poll HTTP/1.1\r\nHost: test\r\n\r\n")
        assert wait_until(lambda: lines(server, "journal")) == ["waiting"]
    wait_until(lambda: lines(server, "journal")[1:] == ["http.disconnect"])
    assert server.get("/poll?answer").status == 204
    wait_until(lambda: lines(server, "journal")[3:] == ["http.disconnect"])
    assert not server.events("app")


def test_a_stream_that_does_not_listen_is_stopped_once_its_client_has_gone(probe):
    boot = """
        async def deaf(scope, receive, send):
            await send({"type": "http.response.start", "status": 200})
            try:
                while True:
                    await send({"type": "http.response.body", "body": b".", "more_body": True})
            except OSError:
                note("stopped")
                raise
    """
    server = probe(boot=boot)
    with server.client() as client:
        assert client.stream("GET", "/deaf").read(1) == b"."
        assert run(server, "result = 1") == 1
    wait_until(lambda: lines(server, "journal"))
    assert run(server, "result = 2") == 2
    assert not server.events("app")


def test_early_hints_go_ahead_of_the_response(probe):
    boot = """
        async def hinting(scope, receive, send):
            await send({"type": "http.response.early_hint", "links": [b"</a>", b"</b>"]})
            await send({"type": "http.response.start", "status": 204})
            await send({"type": "http.response.body"})
    """
    with probe({"http": {"early_hints": True}}, boot=boot).raw() as connection:
        connection.send(b"GET /hinting HTTP/1.1\r\nHost: test\r\n\r\n")
        assert connection.response().headers.get_all("link") == ["</a>", "</b>"]
        assert connection.response().status == 204


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("pass", "returned without completing its response"),
        ("await send({'type': 'http.response.body'})", "out of place"),
        ("await start(headers=[('a', 'b')])", "headers are made of bytes"),
        ("await start(status=42)", "42 is not an HTTP status"),
        ("await start(); await send({'type': 'http.response.body', 'body': 'a'})", "not str"),
        ("await start(); await send({'type': 'http.response.pathsend', 'path': '/'})", "regular"),
        ("raise SystemExit(3)", "SystemExit"),
        ("asyncio.current_task().cancel(); await asyncio.sleep(1)", "CancelledError"),
    ],
)
def test_a_mistake_of_the_app_gives_a_500_and_names_its_cause(probe, code, cause):
    boot = f"""
        async def wrong(scope, receive, send):
            start = lambda **keys: send({{"type": "http.response.start", "status": 200, **keys}})
            {code}
    """
    server = probe(boot=boot)
    workers = server.worker_pids()
    assert server.get("/wrong").status == 500
    assert cause in server.wait_for_event("app", path="/wrong")["message"]
    assert [run(server, "result = os.getpid()")] == workers


def test_no_task_can_end_the_loop(probe, each_loop):
    # To cancel the lifespan is to give the worker up.
    server = probe({"asgi": {"lifespan": "off"}}, runtime=each_loop)
    pid = run(server, "result = os.getpid()")
    run(server, "async def leave(): raise SystemExit\nasyncio.create_task(leave())")
    run(server, "asyncio.get_running_loop().stop()")
    run(server, "[task.cancel() for task in asyncio.all_tasks() - {asyncio.current_task()}]")
    assert run(server, "result = os.getpid()") == pid


def test_a_request_goes_to_the_least_busy_worker(probe):
    boot = """
        async def wait(scope, receive, send):
            note(os.getpid())
            await wait_for_gate()
    """
    server = probe({"workers": 3}, boot=boot)
    connections = [server.raw() for _ in range(9)]
    for connection in connections:
        connection.send(b"GET /wait HTTP/1.1\r\nHost: test\r\n\r\n")
    wait_until(lambda: len(lines(server, "journal")) == 9)
    assert sorted(map(int, lines(server, "journal"))) == sorted(server.worker_pids() * 3)
    (server.directory / "gate").touch()
    for connection in connections:
        connection.close()


def test_a_blocked_loop_is_logged_with_its_stack_and_the_request_goes_on(probe, each_loop):
    boot = """
        import time
        def hog():
            while not os.path.exists("gate"):
                time.sleep(0.01)
    """
    server = probe(boot=boot, runtime=each_loop)
    with server.raw() as connection:
        connection.send(b"POST / HTTP/1.1\r\nHost: test\r\nContent-Length: 5\r\n\r\nhog()")
        server.wait_for_event("blocked_loop")
        assert "in hog" in server.wait_for_event("backtrace", method="POST")["backtrace"]
        [request] = json.loads(server.command("backtrace", 0, "--json").stdout)["requests"]
        assert "in hog" in request["backtrace"]
        (server.directory / "gate").touch()
        assert connection.response().status == 200


def test_a_background_task_has_no_deadline_and_outlives_its_worker_being_replaced(fastapi):
    server = fastapi({"timeouts": {"request": "300ms"}})
    [pid] = server.worker_pids()
    assert server.get("/background").status == 200
    server.command("kill", pid)
    server.wait_for_event("finishing", pid=pid)
    # A request that began later has run out of time.
    assert server.get("/sync").status == 504
    assert not server.events("request_timeout", pid=pid)
    (server.directory / "gate").touch()
    assert server.wait_for_event("worker_exit", pid=pid)["status"] == "status 0"
    assert (server.directory / "finished").exists()


def test_a_request_whose_client_has_left_still_runs_its_background_task(fastapi):
    server = fastapi({"log": {"access": "access.log"}})
    with server.raw() as connection:
        connection.send(b"GET /sync HTTP/1.1\r\nHost: test\r\n\r\n")
        wait_for_file(server, "began")
        [request] = json.loads(server.command("backtrace", 0, "--json").stdout)["requests"]
        assert "in wait_in_thread" in request["backtrace"].partition("In a thread:")[2]
    wait_until(lambda: lines(server, "access.log"))
    (server.directory / "gate").touch()
    wait_for_file(server, "finished")
    assert not server.events("app")


def test_an_event_stream_has_its_head_at_once_and_ends_with_its_client(fastapi):
    server = fastapi()
    with server.client() as client, client.stream("GET", "/events") as response:
        assert response.status == 200
    wait_for_file(server, "finished")


def test_a_frameworks_file_and_error_page_pass(fastapi):
    server = fastapi()
    assert server.get("/file").text == FASTAPI
    assert server.get("/file", headers={"Range": "bytes=1-6"}).text == "import"
    assert server.get("/raise").text == "Internal Server Error"
    assert "planted" in server.wait_for_event("app", path="/raise")["message"]


@pytest.mark.parametrize(("config", "coding"), [({}, "gzip"), ({"asgi": {"pathsend": True}}, None)])
def test_a_file_goes_through_middleware_unless_pathsend_is_asked_for(fastapi, config, coding):
    response = fastapi(config).get("/file", headers={"Accept-Encoding": "gzip"})
    assert response.headers["content-encoding"] == coding
    assert (gzip.decompress(response.body) if coding else response.body) == FASTAPI.encode()
