"""The scheduler's policies, seen from outside. The benchmark shows how much they win."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest

from support import Load, runtimes, wait_until
from support.gates import gated, starts
from support.processes import ONE_CPU

# A request leaves a file when it starts, and then computes or sleeps until its gate opens.
APP = """
import os, time, urllib.request

def application(environ, start_response):
    _, kind, gate = (environ["PATH_INFO"] + "/").split("/")[:3]
    gate = environ["QUERY_STRING"]
    if gate:
        open(f"arrived.{gate}.{time.monotonic_ns()}", "w").close()
    while gate and not os.path.exists(f"gate.{gate}"):
        if kind != "compute":
            time.sleep(0.01)
    if url := environ.get("HTTP_X_FETCH"):
        urllib.request.urlopen(url).read()
    time.sleep({"slow": 0.3, "work": 0.1}.get(kind, 0))
    start_response("200 OK", [])
    return [environ["PATH_INFO"].encode()]
"""


@pytest.fixture
def start(serve):
    return lambda config, **options: serve(
        "app:application", config, runtime=runtimes.PYTHON, files={"app.py": APP}, **options
    )


def pool(server):
    return server.status()["pools"][0]


def test_on_a_cold_boot_a_health_check_neither_waits_for_a_cpu_nor_ends_the_hold(start):
    server = start({"workers": 4, "refork": {"after": "auto"}}, prefix=ONE_CPU)
    for _ in range(3):
        server.get("/up")
    with gated(server, "/compute", 2, "a"):
        starts(server, "a", 1)
        assert server.get("/up").status == 200
        first, second = starts(server, "a", 2)
    # Held for the 3 s that a cold request may take. A slow machine only lengthens that.
    assert second - first > 1


@pytest.mark.parametrize(("path", "scheduling"), [("/sleep", "auto"), ("/compute", "fifo")])
def test_requests_that_wait_and_all_under_fifo_get_every_worker(start, path, scheduling):
    server = start({"workers": 6, "scheduling": scheduling}, prefix=ONE_CPU)
    with gated(server, path, 6, "a"):
        starts(server, "a", 6)
        assert server.status()["queue"]["depth"] == 0


@pytest.mark.parametrize("shape", [{"workers": 4}, {"workers": 2, "threads": 2}])
def test_a_slow_route_is_held_back_only_in_a_flood_and_while_others_have_requests(start, shape):
    server = start(shape)
    server.get("/slow")
    with Load(server.address, "/up", clients=1) as others:
        others.wait_for(10)
        with gated(server, "/slow", 4, "burst"):
            starts(server, "burst", 4)
        assert server.events("route_held_back") == []
        with Load(server.address, "/slow", clients=12):
            server.wait_until(
                lambda status: status["pools"][0]["held_back_routes"] == ["GET /slow"]
            )
            told = "held back for the other routes: GET /slow"
            wait_until(lambda: told in server.command("status").stdout)
            others.stop()
            server.wait_until(lambda status: sum(it["running"] for it in status["workers"]) == 4)
    assert server.events("route_held_back")[0]["route"] == "GET /slow"


def test_a_request_may_fetch_a_slow_page_from_its_own_server(start):
    server = start({"workers": 2, "timeouts": {"request": "10s"}})
    with Load(server.address, "/up", clients=1) as others:
        others.wait_for(10)
        for _ in range(3):
            assert server.get("/fetch", headers={"X-Fetch": f"{server.url}/slow"}).status == 200


def test_a_worker_whose_promotion_waits_for_a_long_poll_serves_meanwhile(start):
    server = start({"workers": 2, "threads": 2, "timeouts": {"spawn": "5m"}})
    with ThreadPoolExecutor() as commands, gated(server, "/poll", 2, "poll"):
        starts(server, "poll", 2)
        promotion = commands.submit(server.command, "promote")
        server.wait_for_event("promotion")
        with gated(server, "/page", 2, "page"):
            starts(server, "page", 2)
    promotion.result()
    assert server.status()["generation"] == 1


def test_pipelined_requests_keep_their_order(start):
    server = start({"workers": 4})
    paths = ["/slow", "/up", "/work", "/up"]
    with server.raw() as connection:
        for _ in range(2):
            heads = (f"GET {path} HTTP/1.1\r\nHost: test\r\n\r\n" for path in paths)
            connection.send("".join(heads).encode())
            assert [connection.response().text for _ in paths] == paths


def test_overload_shows_and_refuses_neither_a_patient_client_nor_a_health_check(start):
    def impatient(_client, _number):
        with contextlib.suppress(TimeoutError), server.client(timeout=0.5) as client:
            return client.get("/work")
        return None

    server = start({"workers": 1})
    server.get("/up")
    with Load(server.address, impatient, clients=24):
        assert server.wait_for_event("overload", shedding=True)["patience_seconds"] >= 0.1
        server.wait_until(lambda status: status["pools"][0]["shedding"])
        assert [server.get(path).status for path in ("/work", "/up") * 3] == [200] * 6
    server.wait_for_event("overload", shedding=False)
    assert {each["reason"] for each in server.events("request_shed")} == {"client_gone"}


def test_a_long_queue_of_patient_clients_is_no_overload(start):
    server = start({"workers": 1})
    with gated(server, "/work", 30, "a"):
        server.wait_until(lambda status: status["queue"]["oldest_seconds"] > 1.5)
    assert server.events("overload") == server.events("request_shed") == []


def test_a_range_grows_with_the_need_and_shrinks_when_idle(start):
    server = start({"workers": "1..4"})
    assert (pool(server)["workers"], pool(server)["most_workers"]) == (1, 4)
    with gated(server, "/sleep", 6, "a"):
        starts(server, "a", 4)
        assert len(server.worker_pids()) == 4
        assert "requests wait for workers" in server.command("status").stdout
    server.wait_until(lambda status: len(status["workers"]) == 1, timeout=90)
    causes = [each["cause"] for each in server.events("scale")]
    assert causes == ["shortage"] * (len(causes) - 3) + ["idle"] * 3
    assert "no request for 30 s" in pool(server)["last_scaling"]


def test_scale_makes_a_range_exact(start):
    server = start({"workers": "1..8"})
    server.command("scale", 2)
    with gated(server, "/sleep", 6, "a"):
        server.wait_until(lambda status: status["queue"]["oldest_seconds"] > 0.5)
        assert (pool(server)["workers"], pool(server)["most_workers"]) == (2, 2)
