"""Behind real nginx and HAProxy. Clients come from another loopback address than the proxy."""

import contextlib
import http.client
import itertools
import json
import os
import re
import socket
import time

import pytest

from support import (
    PATIENCE,
    ROOT,
    Client,
    Daemon,
    Load,
    RawConnection,
    connect,
    free_port,
    runtimes,
    wait_until,
)
from support.http_app import MIB, request, start_stream, start_tunnel

CLIENT = "127.0.0.77"
TRUSTED = ["127.0.0.1", "unix"]

NGINX = """
daemon off; master_process off; pid nginx.pid; error_log stderr;
events {}
http {
  access_log off;
  client_body_temp_path temp; proxy_temp_path temp;
  fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
  client_max_body_size 0;
  upstream my_app { server UPSTREAM max_fails=0; keepalive 4; }
  server {
    listen ADDRESS;
    location / {
      proxy_pass http://my_app;
      proxy_http_version 1.1;
      proxy_next_upstream off;
      proxy_buffering off;
      proxy_request_buffering off;
      proxy_set_header Host $host;
      proxy_set_header Upgrade $http_upgrade;
      proxy_set_header Connection $http_connection;
      proxy_set_header X-Forwarded-For $proxy_add_x_forwarded_for;
      proxy_set_header X-Forwarded-Proto https;
      proxy_set_header X-Request-Start "t=1.5";
    }
    location /blocks { proxy_pass http://my_app; }
  }
}
"""

HAPROXY = """
defaults
  timeout connect 60s
  timeout client 60s
  timeout server 60s
  retries 0
listen app
  bind ADDRESS
  OPTIONS
"""


@pytest.fixture
def proxy(keep):
    """Starts a proxy in the server's directory, and returns its address."""

    def start(server, command, config):
        address = f"127.0.0.1:{free_port()}"
        path = server.directory / "proxy.conf"
        path.write_text(config.replace("ADDRESS", address).replace("UPSTREAM", server.address))
        path_with_sbin = {"PATH": f"{os.environ['PATH']}:/usr/sbin"}
        daemon = keep(Daemon([*command, path], server.directory / "proxy.log", path_with_sbin))

        def listening():
            daemon.require_running()
            with contextlib.suppress(ConnectionRefusedError), connect(address):
                return True

        wait_until(listening, "the proxy to listen")
        return address

    return start


def nginx(proxy, server):
    return proxy(server, ["nginx", "-e", "stderr", "-p", server.directory, "-c"], NGINX)


def haproxy(proxy, server, *options):
    return proxy(server, ["haproxy", "-db", "-f"], HAPROXY.replace("OPTIONS", "\n".join(options)))


def seen_from_outside(address, headers, times=1):
    """What the app sees of requests from CLIENT, on one connection."""
    connection = http.client.HTTPConnection(address, timeout=PATIENCE, source_address=(CLIENT, 0))
    with contextlib.closing(connection):
        seen = []
        for _ in range(times):
            connection.request("GET", "/", headers=headers)
            seen.append(json.load(connection.getresponse()))
        return seen


def assert_everything_passes(server, address):
    body = os.urandom(2 * MIB)
    with Client(address) as client:
        assert client.post("/echo", iter([body[:MIB], body[MIB:]])).body == body
        assert len(client.get("/blocks?count=3").body) == 3 * 64 * 1024
    with RawConnection(address) as tunnel:
        tunnel.send(request("/tunnel", "Connection: upgrade", "Upgrade: echo"))
        start_tunnel(tunnel)
    with RawConnection(address) as stream:
        stream.send(request("/events?gate=proxied"))
        start_stream(stream)
        server.open_gate("proxied")
        assert stream.chunk() == b"last\n"
    with Load(address, lambda client, _: client.post("/echo", b"once"), clients=2) as load:
        load.wait_for(20)
        server.command("promote")
        load.wait_for(20)


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "unix:app.sock"])
def test_behind_nginx(start_plain, proxy, listen):
    server = start_plain({"listen": [listen], "proxy": {"trusted": TRUSTED}})
    address = nginx(proxy, server)
    [seen] = seen_from_outside(address, {"X-Forwarded-For": "192.0.2.66"})
    assert (seen["REMOTE_ADDR"], seen["REQUEST_SCHEME"]) == (CLIENT, "https")
    assert seen["HTTP_X_REQUEST_START"] == "t=1.5"
    assert_everything_passes(server, address)


def test_a_client_that_leaves_nginx_leaves_the_queue(start_plain, proxy, keep):
    server = start_plain()
    address = nginx(proxy, server)
    keep(server.ask("/hold?gate=never"))
    server.wait_for_call("/hold?gate=never")
    with RawConnection(address) as connection:
        connection.send(request("/?abandoned"))
        server.wait_until(lambda status: status["queue"]["depth"] == 1)
    server.wait_until(lambda status: status["queue"]["depth"] == 0)
    assert "/?abandoned" not in server.calls()


def test_behind_haproxy_with_shared_connections(start_plain, proxy):
    server = start_plain({"proxy": {"trusted": TRUSTED}})
    options = ["mode http", "option forwardfor", "http-reuse always", "server app UPSTREAM"]
    address = haproxy(proxy, server, *options)
    [seen] = seen_from_outside(address, {"X-Forwarded-For": "192.0.2.66"})
    assert seen["REMOTE_ADDR"] == CLIENT
    assert_everything_passes(server, address)


@pytest.mark.parametrize("option", ["send-proxy", "send-proxy-v2 proxy-v2-options crc32c"])
def test_behind_haproxy_with_the_proxy_protocol(start_plain, proxy, option):
    server = start_plain({"proxy": {"trusted": TRUSTED, "protocol": True}})
    check = ["option httpchk GET /?health", f"server app UPSTREAM {option} check inter 1h"]
    address = haproxy(proxy, server, "mode tcp", *check)
    server.wait_for_call("/?health")
    for seen in seen_from_outside(address, {"X-Forwarded-For": "192.0.2.66"}, times=2):
        assert (seen["REMOTE_ADDR"], seen.get("HTTP_X_FORWARDED_FOR")) == (CLIENT, None)


def test_the_proxy_header_is_demanded_of_trusted_peers_and_refused_from_others(start_plain):
    metrics = {"listen": "127.0.0.1:0"}
    server = start_plain({"proxy": {"trusted": TRUSTED, "protocol": True}, "metrics": metrics})
    response = server.get()
    assert (response.status, "proxy.protocol" in response.text) == (400, True)
    assert seen_from_outside(server.address, {})[0]["REMOTE_ADDR"] == CLIENT

    host, port = server.address.split(":")
    with socket.create_connection((host, port), PATIENCE, (CLIENT, 0)) as stranger:
        stranger.sendall(b"PROXY TCP4 192.0.2.66 192.0.2.1 1 2\r\n" + request("/?forged"))
        assert stranger.recv(12, socket.MSG_WAITALL) == b"HTTP/1.1 400"
    assert "/?forged" not in server.calls()
    with Client(server.status()["metrics_listen"]) as client:
        assert client.get("/live").status == 200


def test_an_untrusted_peers_headers_are_dropped_with_one_warning(start_plain):
    server = start_plain({"proxy": {"trusted": TRUSTED}})
    forged = {"X-Forwarded-For": "192.0.2.66", "X-Forwarded-Proto": "https", "X-Request-Start": "1"}
    before = time.time() - 1
    for seen in seen_from_outside(server.address, forged, times=3):
        assert (seen["REMOTE_ADDR"], seen["REQUEST_SCHEME"]) == (CLIENT, "http")
        assert not [name for name in seen if "FORWARDED" in name]
        assert before < float(seen["HTTP_X_REQUEST_START"].removeprefix("t=")) < time.time() + 1
    server.command("stop")
    assert [event["peer"] for event in server.events("untrusted_proxy")] == [CLIENT]


def test_the_nginx_snippet_of_the_docs_lets_no_claim_of_a_client_through(start_plain, proxy):
    snippet = re.search(r"```nginx\n(.*?)```", (ROOT / "docs/http.md").read_text(), re.DOTALL)[1]
    config = re.sub(r"( *proxy_set_header .*\n)+", lambda _: snippet, NGINX)
    server = start_plain({"proxy": {"trusted": TRUSTED}})
    address = proxy(server, ["nginx", "-e", "stderr", "-p", server.directory, "-c"], config)
    names = [
        "Forwarded",
        "X-Real-IP",
        "Client-IP",
        "X-Client-IP",
        "X-Request-Start",
        "X-Queue-Start",
    ]
    names += [f"X-Forwarded-{end}" for end in ("For", "Proto", "Scheme", "Ssl", "Host", "Port")]
    [seen] = seen_from_outside(address, dict.fromkeys(names, "forged"))
    assert not [name for name, value in seen.items() if "forged" in str(value)]
    assert seen["REMOTE_ADDR"] == CLIENT


CLAIMS = {
    "X-Forwarded-Proto": ["https", "http", "https, http", "http, https", "HTTPS", "wss", "other"],
    "X-Forwarded-Scheme": ["https", "http"],
    "X-Forwarded-Ssl": ["on", "off"],
    "Forwarded": ["proto=https", "proto=http", "proto=https, for=a", 'for="a"proto=https'],
}


@pytest.mark.parametrize("runtime", [runtimes.RUBY, runtimes.RUBY_RACK3], ids=str)
def test_rack_finds_the_same_scheme_whatever_the_headers_claim(serve, tmp_path, runtime):
    app = (
        'run ->(env) { [200, {}, ["#{env["rack.url_scheme"]} #{Rack::Request.new(env).scheme}"]] }'
    )
    (tmp_path / "config.ru").write_text(app)
    server, seen = serve(tmp_path / "config.ru", {"workers": 1}, runtime=runtime), set()
    with server.client() as client:
        for values in itertools.product(*([None, *each] for each in CLAIMS.values())):
            headers = {name: value for name, value in zip(CLAIMS, values, strict=True) if value}
            seen.add(client.get("/", headers).text)
    assert seen == {"http http", "https https"}


def test_the_app_is_told_the_clients_port(shared):
    with shared.ask("/") as connection:
        port = connection.socket.getsockname()[1]
        assert connection.response().json()["REMOTE_PORT"] == str(port)
