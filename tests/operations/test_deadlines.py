"""Every request has a deadline, and only its own."""

import contextlib
import os

import pytest

from support import runtimes, wait_until

RACK = """\
Body = Struct.new(:gate, :first) do
  def each
    yield first if first
    sleep(0.01) until File.exist?(gate)
    yield "last"
  end
end

run(lambda do |env|
  query = Rack::Utils.parse_query(env["QUERY_STRING"])
  next [200, {}, [Process.pid.to_s]] unless query["gate"]

  env["refork.timeout"].extend_deadline(query["extend"].to_f) if query["extend"]
  headers = { "content-type" => query["type"], "content-length" => query["length"] }.compact
  [200, headers, Body.new(File.join(__dir__, query["gate"]), query["first"])]
end)
"""

# A thread of the app keeps the interpreter's lock, from when the test opens the pipe.
WSGI = """\
import ctypes, os, threading

def hold_the_lock():
    pipe = os.open("pipe", os.O_RDONLY)
    libc = ctypes.PyDLL(None)
    libc.mkdir(b"held", 0o700)
    libc.read(pipe, ctypes.create_string_buffer(1), 1)

def application(environ, start_response):
    if environ["PATH_INFO"] == "/job":
        threading.Thread(target=hold_the_lock).start()
    with open("ran", "a") as ran:
        print(environ["PATH_INFO"], file=ran)
    start_response("200 OK", [])
    return [b"%d" % os.getpid()]
"""

EVENTS = "type=text/event-stream%3Bcharset=utf-8"


@pytest.fixture
def stack():
    with contextlib.ExitStack() as stack:
        yield stack


@pytest.fixture
def server(serve, tmp_path):
    (tmp_path / "config.ru").write_text(RACK)
    timeouts = {"request": "1s", "cleanup": "100ms"}
    config = {"directory": tmp_path, "workers": 1, "threads": 4, "timeouts": timeouts}
    return serve("config.ru", config, runtime=runtimes.RUBY)


@pytest.fixture
def begin(server, stack):
    """Returns a connection on which the response's head has come."""

    def begin(query):
        connection = stack.enter_context(server.raw())
        connection.send(f"GET /?{query} HTTP/1.1\r\nHost: test\r\n\r\n".encode())
        assert connection.read_until(b"\r\n\r\n").startswith(b"HTTP/1.1 200")
        return connection

    return begin


@pytest.mark.parametrize("leaves", [False, True])
def test_a_body_that_hangs_before_its_first_chunk_times_out(server, begin, leaves):
    [pid] = server.worker_pids()
    hung = begin("gate=never")
    if leaves:
        hung.close()
    assert server.wait_for_event("worker_exit", pid=pid)["reason"] == "timeout"
    assert server.get().status == 200


def test_a_quiet_event_stream_outlasts_the_deadline(server, begin, tmp_path):
    quiet = begin(f"gate=quiet&{EVENTS}")
    server.wait_until(lambda status: status["workers"][0]["request"]["age_seconds"] > 1.5)
    (tmp_path / "quiet").touch()
    assert quiet.chunk() == b"last"
    assert not server.events("request_timeout")


def test_silent_streams_whose_clients_have_left_do_not_use_up_the_threads(server, begin):
    [pid] = server.worker_pids()
    for stream in [begin(f"gate=never&first=a&{EVENTS}") for _ in range(4)]:
        assert stream.chunk() == b"a"
        stream.close()
    assert int(server.get().text) != pid


def test_the_neighbours_of_a_stuck_request_keep_their_own_deadlines(server, begin, tmp_path):
    [pid] = server.worker_pids()
    sized = begin("gate=go&length=5&first=a&extend=300")
    export, events = begin("gate=go&first=a"), begin(f"gate=go&extend=300&{EVENTS}")
    begin("gate=never")
    server.wait_for_event("request_timeout")

    def stuck_for_long(status):
        [stuck] = [worker for worker in status["other_workers"] if worker["pid"] == pid]
        return stuck["request"]["age_seconds"] > 3

    server.wait_until(stuck_for_long)
    assert int(server.get().text) != pid
    (tmp_path / "go").touch()
    assert [sized.read(5), export.chunk(), export.chunk()] == [b"alast", b"a", b"last"]
    assert events.chunk() == b"last"
    assert server.wait_for_event("worker_exit", pid=pid)["reason"] == "timeout"


def test_an_endless_stream_does_not_keep_a_stuck_worker_alive(server, begin):
    [pid] = server.worker_pids()
    begin(f"gate=never&first=a&{EVENTS}"), begin("gate=never")
    assert server.wait_for_event("worker_exit", pid=pid)["reason"] == "timeout"


@pytest.mark.parametrize("threads", [1, 4])
def test_a_request_that_a_stuck_worker_never_read_runs_once_elsewhere(
    serve, stack, tmp_path, threads
):
    (tmp_path / "app.py").write_text(WSGI)
    os.mkfifo(tmp_path / "pipe")
    timeouts = {"request": "2s", "cleanup": "100ms"}
    config = {"directory": tmp_path, "workers": 1, "threads": threads, "timeouts": timeouts}
    server = serve("app:application", config, runtime=runtimes.PYTHON)
    pid = int(server.get("/job").text)
    server.wait_until(lambda status: status["workers"][0]["state"] == "idle")
    stack.enter_context((tmp_path / "pipe").open("w"))
    wait_until((tmp_path / "held").exists)
    assert int(server.post("/once").text) != pid
    assert server.wait_for_event("worker_exit", pid=pid)["reason"] == "timeout"
    assert (tmp_path / "ran").read_text().split() == ["/job", "/once"]
    assert server.events("worker_stuck", pid=pid)
    assert not server.events("request_timeout")
