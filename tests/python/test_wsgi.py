"""PEP 3333, on the oldest Python with one request at a time and on the newest with threads."""

import hashlib
import http.client
import random
import uuid

import pytest

from support import runtimes, wait_until
from support.python_apps import lines, start

DOWNLOAD = random.Random(1).randbytes(300_000)
both_ways = pytest.mark.parametrize("prefix", ["", "/checked"], ids=["plain", "validated"])


@pytest.fixture(
    scope="module",
    params=[(runtimes.PYTHON_OLDEST, 1), (runtimes.PYTHON_NEWEST, 3)],
    ids=["single", "threads"],
)
def server(request):
    runtime, threads = request.param
    config = {"threads": threads, "http": {"early_hints": True}}
    with start("pep3333", config, runtime=runtime) as server:
        (server.directory / "download").write_bytes(DOWNLOAD)
        workers = server.worker_pids()
        yield server
        assert server.worker_pids() == workers


@pytest.fixture
def tag():
    return uuid.uuid4().hex


def notes(server, tag):
    return wait_until(lambda: lines(server, f"note.{tag}"), "the app's note")


def wait_for_error(server, text, after):
    def logged():
        return [event for event in server.events("app")[after:] if text in event["message"]]

    return wait_until(logged, f"an error about {text}")[0]


@both_ways
def test_the_environment_describes_the_request(server, prefix):
    environ = server.get(f"{prefix}/environment/caf%C3%A9%2F%ff%zz?a=%20").json()
    assert environ["PATH_INFO"] == f"{prefix}/environment/caf\xc3\xa9/\xff%zz"
    assert environ["QUERY_STRING"] == "a=%20"
    assert environ["SCRIPT_NAME"] == ""
    assert environ["wsgi.url_scheme"] == "http"
    assert environ["wsgi.multithread"] == (server.config["threads"] > 1)
    assert 0 <= environ["refork.queue_time"] < 60


def test_the_environment_has_the_keys_that_gunicorn_adds(server):
    with server.raw() as connection:
        connection.send(b"GET /environment/a%2Fb?c=%20 HTTP/1.1\r\nHost: a\r\n\r\n")
        environ = connection.response().json()
        assert environ["REMOTE_PORT"] == str(connection.socket.getsockname()[1])
    assert environ["RAW_URI"] == "/environment/a%2Fb?c=%20"


def test_an_upgrade_that_the_app_ignores_is_answered_as_usual(server):
    with server.client() as client:
        for _ in range(2):
            assert client.get("/write", {"Upgrade": "h2c"}).text == "one two three"


def test_options_for_the_whole_server_has_an_empty_path(server):
    environ = server.request("OPTIONS", "*").json()
    assert (environ["PATH_INFO"], environ["REQUEST_URI"]) == ("", "*")


def test_script_name_from_the_environment_is_taken_off_the_path():
    with start("pep3333", {"env": {"SCRIPT_NAME": "/shop/"}}) as server:
        environ = server.get("/shop/checked/environment").json()
    assert (environ["SCRIPT_NAME"], environ["PATH_INFO"]) == ("/shop", "/checked/environment")


@both_ways
@pytest.mark.parametrize("size", [0, 100, 1_000_000])
@pytest.mark.parametrize("chunked", [False, True])
def test_the_input_reads_like_a_file(server, prefix, size, chunked):
    body = random.Random(size).randbytes(size)
    response = server.post(f"{prefix}/digest", iter([body]) if chunked else body)
    assert response.text == hashlib.sha256(body).hexdigest()


@both_ways
@pytest.mark.parametrize("size", [0, 163_778, 163_779, 163_840, 20_000_000])
def test_a_list_of_any_size_arrives_whole(server, prefix, size):
    response = server.get(f"{prefix}/pieces?size={size}")
    assert (response.status, response.reason) == (200, "Quite Fine")
    assert response.body == b"a" * size + b"b"
    assert response.headers["Content-Length"] == (None if prefix else str(size + 1))


@both_ways
def test_written_bytes_come_before_the_returned_ones(server, prefix):
    assert server.get(f"{prefix}/write").text == "one two three"


@both_ways
def test_start_response_may_wait_for_the_first_iteration(server, prefix):
    response = server.get(f"{prefix}/late")
    assert (response.status, response.text) == (201, "late")


@both_ways
def test_exc_info_replaces_a_head_that_is_not_yet_sent(server, prefix):
    response = server.get(f"{prefix}/replace")
    assert (response.status, response.text, response.headers["X-First"]) == (503, "sorry", None)


@both_ways
def test_exc_info_after_the_head_is_raised_and_cuts_the_response_off(server, prefix):
    before = len(server.events("app"))
    with pytest.raises((http.client.IncompleteRead, ConnectionError)):
        server.get(f"{prefix}/replace?sent=something")
    wait_for_error(server, "changed my mind", before)


@both_ways
@pytest.mark.parametrize(
    ("method", "how", "status"),
    [("GET", "", 200), ("HEAD", "", 200), ("GET", "raise", 500), ("GET", "bad-close", 200)],
)
def test_the_body_is_closed_once(server, prefix, tag, method, how, status):
    assert server.request(method, f"{prefix}/closing?tag={tag}&how={how}").status == status
    assert notes(server, tag) == ["closed"]


def test_an_endless_body_is_closed_when_its_client_leaves(server, tag):
    with server.client() as client, client.stream("GET", f"/closing?tag={tag}&how=forever") as body:
        assert body.read(4) == b"body"
    assert notes(server, tag) == ["closed"]
    assert not [event for event in server.events("app") if "has gone" in event["message"]]


@pytest.mark.parametrize("kind", ["plain", "unflushed"])
def test_a_real_file_is_sent_from_its_position_without_being_read(server, tag, kind):
    response = server.get(f"/file?tag={tag}&kind={kind}")
    assert response.body == DOWNLOAD[10:]
    assert response.headers["Content-Length"] == str(len(response.body))
    assert notes(server, tag) == ["closed at 10"]


def test_a_file_is_sent_only_up_to_the_declared_length(server, tag):
    with server.client() as client:
        for _ in range(2):
            assert client.get(f"/file?tag={tag}&kind=plain&length=50").body == DOWNLOAD[10:60]


@pytest.mark.parametrize(("prefix", "kind"), [("", "gzip"), ("", "memory"), ("/checked", "plain")])
def test_other_wrapped_files_are_read(server, tag, prefix, kind):
    assert server.get(f"{prefix}/file?tag={tag}&kind={kind}").body == DOWNLOAD[10:]
    assert notes(server, tag) == [f"closed at {len(DOWNLOAD)}"]


@pytest.mark.parametrize("query", [b"", b"?bytes=1"])
def test_early_hints_come_before_the_response(server, query):
    with server.raw() as connection:
        connection.send(b"GET /hints%b HTTP/1.1\r\nHost: a\r\n\r\n" % query)
        hints, page = connection.response(), connection.response()
    assert (hints.status, hints.headers["Link"], page.text) == (
        103,
        "</a.css>; rel=preload",
        "page",
    )


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("silent", "start_response"),
        ("silent-stream", "start_response"),
        ("twice", "twice"),
        ("text-body", "bytes"),
        ("text-stream", "bytes"),
        ("no-body", "NoneType"),
        ("number-status", "200 OK"),
        ("word-status", "200 OK"),
        ("number-header", "4"),
        ("wide-header", "Latin-1"),
        ("nul-header", "NUL"),
        ("huge-header", "headers"),
        ("exit", "SystemExit"),
        ("stop", "StopIteration"),
    ],
)
def test_an_apps_mistake_gives_a_500_and_names_the_cause(server, name, cause):
    before = len(server.events("app"))
    assert server.get(f"/mistake?name={name}").status == 500
    assert "<refork>" not in wait_for_error(server, cause, before)["backtrace"]
