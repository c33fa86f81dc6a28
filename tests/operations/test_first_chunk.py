"""A body has the request's deadline until its first chunk, unless it is an event stream."""

import pytest

from support import runtimes

RACK = """
wait = -> { sleep 0.01 until File.exist?("gate") }
bodies = {
  "each" => -> { Enumerator.new { |out| wait.call.then { out << "late" } } },
  "call" => -> { ->(stream) { wait.call.then { (stream << "late").close } } },
  "thread" => -> { ->(stream) { Thread.new { wait.call.then { (stream << "late").close } } } }
}
run(lambda do |env|
  [200, { "content-type" => env["QUERY_STRING"] }, bodies.fetch(env["PATH_INFO"][1..]).call]
end)
"""
WSGI = """
import os, time
def application(environ, start_response):
    write = start_response("200 OK", [("Content-Type", environ["QUERY_STRING"])])
    if environ["PATH_INFO"] == "/write":
        write(b"")
    elif environ["PATH_INFO"] == "/comment":
        yield b":\\n\\n"
    while not os.path.exists("gate"):
        time.sleep(0.01)
    yield b"late"
"""
CONFIG = {"workers": 1, "threads": 4, "timeouts": {"request": "1s", "cleanup": "60s"}}


@pytest.mark.parametrize(
    ("app", "runtime", "hanging", "quiet"),
    [
        ("config.ru", runtimes.RUBY_RACK3, ["each", "call", "thread"], ["each", "call", "thread"]),
        ("app:application", runtimes.PYTHON, ["generator", "write"], ["write", "comment"]),
    ],
    ids=["rack", "wsgi"],
)
def test_a_hung_body_times_out_and_a_quiet_event_stream_does_not(
    serve, app, runtime, hanging, quiet
):
    files = {"config.ru": RACK, "app.py": WSGI}
    streams, hung = (serve(app, CONFIG, runtime=runtime, files=files) for _ in range(2))
    clients = [streams.client() for _ in quiet]
    responses = [
        client.stream("GET", f"/{way}?text/event-stream")
        for client, way in zip(clients, quiet, strict=True)
    ]
    connections = [hung.raw() for _ in hanging]
    for connection, way in zip(connections, hanging, strict=True):
        connection.send(f"GET /{way}?text/csv HTTP/1.1\r\nHost: a\r\n\r\n".encode())
    hung.wait_for_event("request_timeout", len(hanging))

    for server in (streams, hung):
        (server.directory / "gate").touch()
    assert [response.read()[-4:] for response in responses] == [b"late"] * len(quiet)
    assert streams.events("request_timeout") == []
    for each in (*clients, *connections):
        each.close()
