"""Rack 2 and 3. The app runs under Rack::Lint, except below /plain."""

import json
import uuid

import pytest

from ruby.helpers import RUBY_APPS, begin, journal, wait_for_note, words
from support import Server, runtimes, wait_until
from support.steps import open_gate

DOWNLOAD = "0123456789" * 100_000
SETUPS = {
    "rack2": (runtimes.RUBY, {}),
    "rack3": (runtimes.RUBY_RACK3, {}),
    "rack2-fibers": (runtimes.RUBY, {"fibers": 4}),
    "rack3-threads": (runtimes.RUBY_4, {"threads": 2}),
    "rack3-fibers": (runtimes.RUBY_4, {"fibers": 4}),
}


@pytest.fixture(scope="module", params=SETUPS)
def shared(request):
    runtime, config = SETUPS[request.param]
    app, files = RUBY_APPS / "rack.ru", {"download": DOWNLOAD}
    config = {"workers": 1, "http": {"early_hints": True}, **config}
    with Server(app, config, runtime=runtime, files=files) as server:
        # Streaming bodies work under Rack 2 as well, but its Lint does not know them.
        server.streaming = "" if "rack3" in request.param else "/plain"
        yield server


@pytest.fixture
def server(shared):
    yield shared
    assert not [event for event in shared.events("app") if "LintError" in words(event)]
    assert len(shared.events("worker_ready")) == 1


@pytest.fixture
def tag():
    return uuid.uuid4().hex


def assert_closed_once(server, tag):
    wait_for_note(server, f"closed {tag}")
    server.wait_until(lambda status: status["workers"][0]["running"] == 0)
    assert journal(server).count(f"closed {tag}") == 1


def test_env_has_the_raw_path_binary_values_and_the_queue_time(server):
    with server.raw() as connection:
        connection.send(b"GET /env/a%20%FF?q=\xc3\xa9 HTTP/1.1\r\nHost: a:81\r\nX-B: \xff\r\n\r\n")
        env = connection.response().json()["env"]
    env = {name: bytes.fromhex(v) if isinstance(v, str) else v for name, v in env.items()}
    assert env["SCRIPT_NAME"] + env["PATH_INFO"] == b"/env/a%20%FF"
    assert env["QUERY_STRING"] == "q=é".encode()
    assert env["HTTP_X_B"] == b"\xff"
    assert env["rack.url_scheme"] == b"http"
    assert env["rack.multiprocess"] is True
    assert env["REFORK_QUEUE_TIME"].isdigit()


def test_env_has_the_keys_that_puma_adds(server):
    env = server.get("/env/a%20b?c").json()["env"]
    env = {name: bytes.fromhex(v).decode() for name, v in env.items() if isinstance(v, str)}
    assert (env["REQUEST_PATH"], env["REQUEST_URI"]) == ("/env/a%20b", "/env/a%20b?c")
    assert env["GATEWAY_INTERFACE"] == "CGI/1.2"
    assert env.get("HTTP_VERSION") == ("HTTP/1.1" if server.streaming else None)


def test_script_name_comes_from_the_environment(serve):
    app = "use Rack::Lint\nrun ->(env) { [200, {}, [Rack::Request.new(env).path]] }"
    config = {"workers": 1, "env": {"SCRIPT_NAME": "/shop"}}
    server = serve("config.ru", config, runtime=runtimes.RUBY_RACK3, files={"config.ru": app})
    assert server.get("/cart").text == "/shop/cart"


@pytest.mark.parametrize(("size", "by_path"), [(10, None), (200_000, 200_000)])
def test_input_knows_its_size_and_a_spooled_one_has_a_path(server, size, by_path):
    facts = server.post("/plain/upload", b"x" * size).json()
    assert (facts["size"], facts["length"], facts["copied"]) == (size, size, size)
    assert facts["by_path"] == by_path


def test_a_status_header_does_not_reach_the_client(server):
    response = server.get("/plain/status_header")
    assert (response.status, response.headers["status"]) == (200, None)
    assert response.headers["server"] == "kept"


@pytest.mark.parametrize(
    ("method", "given", "status"), [("GET", 204, 204), ("HEAD", 200, 200), ("GET", 200, 500)]
)
def test_the_body_may_be_nil_where_none_is_sent(server, method, given, status):
    assert server.request(method, f"/plain/no_body/{given}").status == status


@pytest.mark.parametrize("size", [10, 3_000_000], ids=["inline", "spooled"])
def test_input_is_binary_and_rewindable(server, size):
    body = b"line\n" + b"\xff\0" * size
    facts = server.post("/input", body).json()
    assert (facts["line"], facts["rest"], facts["after_the_end"]) == ("line\n", 2 * size, None)
    assert facts["encoding"] == "ASCII-8BIT"
    assert server.post("/plain/twice", iter([body])).body == body * 2


@pytest.mark.parametrize(("count", "size"), [(0, 0), (1, 5), (12, 5), (1, 900_000), (30, 20_000)])
def test_an_array_body_has_a_length(server, count, size):
    response = server.get(f"/plain/parts/{count}/{size}")
    assert response.text == "".join(str(index % 10) * size for index in range(count))
    assert response.headers["content-length"] == str(count * size)


def test_strings_of_mixed_encodings_go_out_as_their_bytes(server):
    response = server.get("/plain/encodings")
    assert response.body == b"\xc3\xa9\xff"
    values = [response.headers[f"x-{name}"] for name in ("utf8", "binary", "empty")]
    assert values == ["\xc3\xa9", "\xff", ""]


def test_each_cookie_gets_a_line(server):
    assert server.get("/cookies").headers.get_all("set-cookie") == ["a=1", "b=2"]


@pytest.mark.parametrize("route", ["nul", "long_head", "nothing", "bad_status", "overflow"])
def test_a_bad_response_costs_only_its_request(server, route):
    response = server.get(f"/plain/{route}")
    assert response.status == 500
    assert "x-forged" not in response.headers


@pytest.mark.parametrize(
    ("method", "route", "status", "body"),
    [
        ("GET", "plain/array", 200, "onetwo"),
        ("GET", "enumerated", 200, "onetwo"),
        ("GET", "plain/file", 200, DOWNLOAD),
        ("GET", "no_content", 204, ""),
        ("HEAD", "endless", 200, ""),
    ],
    ids=["array", "enumerable", "to_path", "no_content", "head"],
)
def test_a_body_is_sent_and_closed_once(server, tag, method, route, status, body):
    response = server.request(method, f"/{route}/{tag}")
    assert (response.status, response.text) == (status, body)
    assert_closed_once(server, tag)


def test_a_body_whose_path_is_missing_is_enumerated(server, tag):
    assert server.get(f"/plain/file/{tag}/missing").text == "read with each"
    assert_closed_once(server, tag)


def test_a_streaming_body_reads_and_writes(server, tag):
    assert server.post(f"{server.streaming}/streamed/{tag}", b"two").text == "onetwo"
    assert_closed_once(server, tag)


def test_a_stream_has_the_methods_of_a_socket(server, tag):
    response = server.post(f"/plain/printed/{tag}", b"line\nrest")
    assert response.body == b"line\xc3\xa9\xff\na\nb\n1\nfour!005\nresttrue"


@pytest.mark.parametrize("way", ["each", "silent", "sized", "chunked", "stream", "stream-silent"])
def test_a_body_may_write_from_close(server, tag, way):
    assert server.get(f"/plain/farewell/{tag}/{way}").text == "onetwo"
    assert_closed_once(server, tag)


@pytest.mark.parametrize("way", ["each", "call"])
def test_the_client_does_not_wait_for_a_close_that_cannot_write(server, tag, way):
    assert server.get(f"/plain/slow_close/{tag}/{way}").text == "one"
    open_gate(server, tag)
    wait_for_note(server, f"waited {tag}")


def test_the_head_and_each_chunk_arrive_as_they_are_produced(server, tag):
    with begin(server, f"/gated/{tag}") as connection:
        assert connection.read_until(b"\r\n\r\n").startswith(b"HTTP/1.1 200")
        open_gate(server, f"{tag}-1")
        assert connection.chunk() == b"one"
        open_gate(server, f"{tag}-2")
        assert connection.chunk() == b""


def test_an_endless_body_is_closed_when_its_client_leaves(server, tag):
    with begin(server, f"/endless/{tag}") as connection:
        connection.read_until(b"tick")
    assert_closed_once(server, tag)


@pytest.mark.parametrize("route", ["broken", "plain/broken_stream"])
def test_a_body_that_fails_midway_is_cut_off_and_closed(server, tag, route):
    with begin(server, f"/{route}/{tag}") as connection:
        connection.read_until(b"\r\n\r\n")
        assert connection.chunk() == b"one"
        with pytest.raises((EOFError, ConnectionResetError)):
            connection.chunk()
    assert_closed_once(server, tag)


def test_a_full_hijack_gets_the_bytes_already_read(server, tag):
    with server.raw() as connection:
        connection.send(f"GET /hijack/{tag} HTTP/1.1\r\nHost: a\r\n\r\nahead".encode())
        assert connection.read_to_end() == b"HTTP/1.1 200 OK\r\n\r\nAHEAD"
    assert_closed_once(server, tag)


def test_a_partial_hijack_writes_after_the_head(server, tag):
    with begin(server, f"/partial_hijack/{tag}") as connection:
        head = connection.read_until(b"\r\n\r\n")
        assert connection.read_to_end() == b"raw"
    assert b"content-type: text/plain" in head.lower()
    assert b"rack.hijack" not in head
    assert_closed_once(server, tag)


def test_a_partial_hijack_needs_no_body(server):
    with begin(server, "/plain/bare_hijack") as connection:
        assert connection.read_to_end().endswith(b"\r\n\r\nraw")


def test_early_hints_come_before_the_response(server):
    with begin(server, "/hints") as connection:
        hints, response = connection.response(), connection.response()
    assert (hints.status, hints.headers["link"]) == (103, "</a.css>; rel=preload")
    assert response.text == "hinted"


@pytest.mark.parametrize(
    ("outcome", "status", "arguments"),
    [("return", 200, [200, 1, None]), ("raise", 500, [None, None, "planted"])],
)
def test_callbacks_run_after_the_response_newest_first(server, tag, outcome, status, arguments):
    assert server.get(f"/callbacks/{tag}/{outcome}").status == status
    open_gate(server, tag)
    wait_for_note(server, f"after_reply {tag}")
    notes = [line.split() for line in journal(server) if tag in line]
    closed = ["closed"] if outcome == "return" else []
    assert [note[0] for note in notes] == [*closed, "newest", "oldest", "after_reply"]
    assert json.loads(notes[-2][2]) == arguments
    wait_until(lambda: "planted callback failure" in str(server.events("app")), "the log")


@pytest.mark.parametrize("runtime", [runtimes.RUBY, runtimes.RUBY_RACK3], ids=str)
def test_options_asterisk_passes_lint(serve, runtime):
    files = {"config.ru": "use Rack::Lint\nrun ->(_) { [204, {}, []] }"}
    server = serve("config.ru", {"workers": 1}, runtime=runtime, files=files)
    assert server.request("OPTIONS", "*").status == 204
