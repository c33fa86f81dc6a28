"""HTTP clients that keep their connections, against a server that echoes."""

import pytest

from ruby_libraries.library_app import (
    DEBIAN_12,
    DEBIAN_14,
    call,
    evaluate,
    refused_findings,
    start,
    use_through_generations,
)
from support import wait_until
from support.steps import promote

# Each defines `get(path)`.
CLIENTS = {
    "excon": """
        require "excon"
        CLIENT = Excon.new(URL, persistent: true)
        def get(path) = CLIENT.get(path:).body
    """,
    "excon-one-socket": """
        require "excon"
        CLIENT = Excon.new(URL, persistent: true, thread_safe_sockets: false)
        def get(path) = CLIENT.get(path:).body
    """,
    "httpclient": """
        require "httpclient"
        CLIENT = HTTPClient.new
        def get(path) = CLIENT.get_content(URL + path)
    """,
    "httpx": """
        require "httpx"
        CLIENT = HTTPX.plugin(:persistent)
        def get(path) = CLIENT.get(URL + path).raise_for_status.to_s
    """,
    "http.rb": """
        require "http"
        CLIENT = HTTP.persistent(URL)
        def get(path) = CLIENT.get(path).to_s
    """,
    "typhoeus": """
        require "typhoeus"
        def get(path) = Typhoeus.get(URL + path).body
    """,
    "hydra": """
        require "typhoeus"
        HYDRA = Typhoeus::Hydra.new
        def get(path)
          HYDRA.queue(request = Typhoeus::Request.new(URL + path))
          HYDRA.run
          request.response.body
        end
    """,
    "net-http": """
        require "net/http"
        def get(path) = ($http ||= Net::HTTP.start("127.0.0.1", URI(URL).port, nil)).get(path).body
    """,
    "net-http-persistent": """
        require "net/http/persistent"
        CLIENT = Net::HTTP::Persistent.new
        def get(path) = CLIENT.request(URI(URL + path)).body
    """,
    "faraday": """
        require "faraday"
        require "faraday/net_http_persistent" if Faraday::VERSION >= "2"
        CLIENT = Faraday.new(URL) { _1.adapter :net_http_persistent }
        def get(path) = CLIENT.get(path).body
    """,
}
# Debian 12's ffi does not start its thread again in a fork. These clients do not need it.
OLD_FFI = {"fork_safety": {"allow_threads": ["FFI Callback Dispatcher"]}}
ON_FFI = ["http.rb", "typhoeus", "hydra"]
THREAD_SAFE = ["excon", "httpclient", "httpx", "typhoeus", "net-http-persistent", "faraday"]


def start_client(serve, echo, name, runtime, config=None):
    code = f"""
        require "json"
        URL = "{echo.url}"
        {CLIENTS[name]}
        def ask(word) = JSON.parse(get("/#{{word}}"))["path"][1..]
    """
    return start(serve, runtime, code, config)


@pytest.mark.parametrize("name", [name for name in CLIENTS if name != "httpx"])
def test_an_old_version_is_promoted_and_connects_again(serve, echo, name):
    server = start_client(serve, echo, name, DEBIAN_12, OLD_FFI if name in ON_FFI else {})
    assert use_through_generations(server, 1) == len(echo.requests)
    assert len({each.connection for each in echo.requests}) == 4


@pytest.mark.parametrize("name", CLIENTS)
def test_a_new_version_is_promoted_and_connects_again(serve, echo, name):
    config = {"threads": 3} if name in THREAD_SAFE else {}
    server = start_client(serve, echo, name, DEBIAN_14, config)
    assert use_through_generations(server, 1) == len(echo.requests)
    assert len({each.connection for each in echo.requests}) < len(echo.requests)


@pytest.mark.parametrize("name", [name for name in CLIENTS if name != "faraday"])
def test_a_connection_that_another_thread_is_using_stays_open(serve, echo, name):
    server = start_client(serve, echo, name, DEBIAN_14, {"workers": 1})
    call(server, "/background?held")
    wait_until(lambda: echo.requests, "the thread's request")
    assert str(echo.port) in refused_findings(server)

    echo.release()
    answer = server.directory / "answer"
    wait_until(lambda: answer.exists() and answer.read_text() == "held", "the thread's answer")
    assert len(echo.requests) == 1


def test_a_body_that_is_still_to_be_read_stays_readable(serve, echo):
    server = start_client(serve, echo, "http.rb", DEBIAN_14, {"workers": 1})
    evaluate(server, '$unread = CLIENT.post("/", body: "x" * 200_000); nil')
    assert str(echo.port) in refused_findings(server)
    assert evaluate(server, 'JSON.parse($unread.to_s)["body"].size') == "200000"
    promote(server)


def test_a_body_that_net_http_reads_in_a_fiber_stays_readable(serve, echo):
    server = start_client(serve, echo, "net-http", DEBIAN_12, {"workers": 1})
    begin = """
        get("/")
        $chunks = Enumerator.new do |out|
          $http.request_post("/", "x" * 200_000) { |reply| reply.read_body { out << _1.size } }
        end
        $chunks.next
    """
    first = int(evaluate(server, begin))
    assert str(echo.port) in refused_findings(server)
    assert first + int(evaluate(server, "sum = 0; loop { sum += $chunks.next }; sum")) > 200_000
    promote(server)
