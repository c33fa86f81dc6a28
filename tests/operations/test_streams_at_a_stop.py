"""An event stream that never ends is cut off at a stop, and the app still exits in good order."""

import pytest

from support import runtimes
from support.python_apps import lines
from support.steps import stop

RACK = """
def note(word) = File.write("journal", "#{word}\\n", mode: "a")
at_exit { note("exit") if $streamed }
bodies = {
  "/waiting" => Enumerator.new { |out| (out << "tick").then { sleep(600) } },
  "/open" => ->(stream) { $kept = stream << "tick" }
}
run(lambda do |env|
  $streamed = true
  [200, { "content-type" => "text/event-stream" }, bodies.fetch(env["PATH_INFO"])]
end)
"""
PYTHON = """
import asyncio, atexit, queue

def note(word):
    with open("journal", "a") as journal:
        print(word, file=journal)

def wsgi(environ, start_response):
    atexit.register(note, "exit")
    start_response("200 OK", [("Content-Type", "text/event-stream")])
    yield b"tick"
    queue.Queue().get()

async def asgi(scope, receive, send):
    if scope["type"] == "lifespan":
        atexit.register(note, "exit")
        for _ in range(2):
            phase = (await receive())["type"]
            await send({"type": f"{phase}.complete"})
        return note("shutdown")
    headers = [(b"content-type", b"text/event-stream")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": b"tick", "more_body": True})
    try:
        await asyncio.Event().wait()
    finally:
        note("stream")
"""
CASES = {
    "rack": ("config.ru", {}, "/waiting", []),
    "rack-open": ("config.ru", {}, "/open", []),
    "rack-threads": ("config.ru", {"threads": 2}, "/waiting", []),
    "rack-fibers": ("config.ru", {"fibers": 2}, "/waiting", []),
    "wsgi": ("app:wsgi", {}, "/", []),
    "wsgi-threads": ("app:wsgi", {"threads": 2}, "/", []),
    "asgi": ("app:asgi", {}, "/", ["stream", "shutdown"]),
}


@pytest.mark.parametrize(("app", "config", "path", "earlier"), CASES.values(), ids=CASES)
def test_an_open_event_stream_costs_the_app_no_exit_handler(serve, app, config, path, earlier):
    runtime = runtimes.RUBY_4 if app == "config.ru" else runtimes.PYTHON
    config = {"workers": 1, "timeouts": {"shutdown": "100ms"}, **config}
    server = serve(app, config, runtime=runtime, files={"config.ru": RACK, "app.py": PYTHON})
    with server.client() as client:
        assert client.stream("GET", path).read(4) == b"tick"
        stop(server)
    assert lines(server, "journal") == [*earlier, "exit"]
    assert [event["status"] for event in server.events("worker_exit")] == ["status 0"]
    assert not server.events("app", level="error")
