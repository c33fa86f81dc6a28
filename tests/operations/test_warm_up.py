"""A boot and a reload warm up in one worker before they take over."""

import re
from collections import Counter

import pytest

from support import Load, free_port, runtimes, wait_until
from support.client import Client

# Answers with its release, and with the paths that its process and its ancestors have served.
WSGI = """
import json, os, threading, time

RELEASE = open("release").read()
served = set()

def application(environ, start_response):
    path = environ["PATH_INFO"]
    if environ.get("REFORK_WARMUP") == "1":
        with open("warmed", "a") as file:
            print(environ["wsgi.url_scheme"], environ["HTTP_HOST"], path, file=file)
        while os.path.exists("hold") or path == "/hang":
            time.sleep(0.01)
    if RELEASE == "broken" or path == "/raise":
        raise RuntimeError("boom")
    if path == "/thread" and path not in served:
        threading.Thread(target=time.sleep, args=[3600], daemon=True).start()
    if path.startswith("/events"):
        start_response("200 OK", [("Content-Type", "text/event-stream")])
        return iter(lambda: time.sleep(0.1) or b"data: tick\\n\\n", None)
    body = json.dumps({"release": RELEASE, "served": sorted(served)})
    served.add(path)
    start_response("404 Not Found" if path == "/missing" else "200 OK", [])
    return [body.encode()]
"""
RACK = """
served = []
run(lambda do |env|
  served |= [env["PATH_INFO"]] if env["REFORK_WARMUP"]
  [200, {}, [served.join(" ")]]
end)
"""
REFORKS = {"workers": 3, "refork": {"after": [1_000_000]}}
PATHS = ["/a", "/b", "/c"]


@pytest.fixture
def start(serve):
    def start(config, files=None, **options):
        files = {"app.py": WSGI, "release": "one", **(files or {})}
        config = {**REFORKS, **config}
        return serve("app:application", config, runtime=runtimes.PYTHON, files=files, **options)

    return start


def generations(server):
    return {worker["generation"] for worker in server.status()["workers"]}


def deploy(server, release):
    (server.directory / "release").write_text(release)
    return server.command("reload", check=False)


def browse(client, number):
    return client.get(PATHS[number % len(PATHS)])


def test_a_boot_is_ready_only_when_warm_and_counts_none_of_it_as_traffic(start):
    probes = f"127.0.0.1:{free_port()}"
    config = {
        "warmup": {"urls": ["/a", "https://shop.test/b"]},
        "metrics": {"listen": probes},
        "log": {"access": "access.log"},
    }
    server = start(config, {"hold": ""}, wait=False)
    wait_until((server.directory / "warmed").exists, "the first warm-up request")
    with Client(probes) as client:
        assert (server.status()["state"], client.get("/ready").status) == ("booting", 503)
        (server.directory / "hold").unlink()
        status = server.wait_for_full_strength()
        metrics = client.get("/metrics").text
    assert (generations(server), status["requests"]) == ({1}, 0)
    assert status["reforks"][0]["cause"] == "warmup"
    assert 'refork_responses_total{status="2xx"} 0' in metrics
    assert 'refork_queue_time_seconds_count{pool="main"} 0' in metrics
    assert (server.directory / "access.log").read_text() == ""
    warmed = (server.directory / "warmed").read_text()
    assert set(warmed.splitlines()) == {"http localhost /a", "https shop.test /b"}

    forged = server.get("/c", headers={"Refork-Warmup": "1"})
    assert forged.json()["served"] == ["/a", "/b"]
    assert (server.directory / "warmed").read_text() == warmed


def test_rack_apps_and_pools_are_warmed_too(serve):
    pools = {"side": {"paths": ["/side"], "workers": 2, "threads": 2}}
    config = {**REFORKS, "pools": pools, "warmup": {"urls": ["/a", "/side/b"]}}
    server = serve("config.ru", config, runtime=runtimes.RUBY, files={"config.ru": RACK})
    assert [server.get(path).text for path in ("/", "/side")] == ["/a", "/side/b"]
    assert generations(server) == {1}


@pytest.mark.parametrize(
    ("config", "url"),
    [
        ({"refork": {"after": "off"}}, "/a"),
        ({"workers": 1, "refork": {"after": "auto"}}, "/a"),
        ({}, "/thread"),
    ],
)
def test_without_a_promotion_the_warm_worker_stays(start, config, url):
    server = start({**config, "warmup": {"urls": [url]}})
    assert generations(server) == {0}
    assert max(worker["requests"] for worker in server.status()["workers"]) > 1


@pytest.mark.parametrize(
    ("url", "cause"), [("/raise", "got status 500"), ("/hang", "(got status 504|did not end)")]
)
def test_a_url_that_fails_or_hangs_fails_a_boot_and_a_reload_by_name(start, url, cause):
    config = {"warmup": {"urls": ["/a", f"{url}?key=secret"]}, "timeouts": {"request": "1s"}}
    failed = start(config, wait=False)
    assert failed.process.wait(60) == 1
    assert re.search(f"GET {url} {cause}", failed.logs())
    assert "secret" not in failed.logs()

    server = start({})
    pids = server.worker_pids()
    server.configure(config)
    result = deploy(server, "two")
    assert result.returncode != 0
    assert re.search(f"GET {url} {cause}", result.stderr)
    assert (server.worker_pids(), server.get().json()["release"]) == (pids, "one")


def test_a_file_is_read_as_check_reads_it_and_a_miss_is_told(start):
    log = '::1 - - [x] "GET /a HTTP/1.1" 200 5\r\n::1 - - [x] "POST /b HTTP/1.1" 200 5\r\n'
    files = {"urls.txt": f"\ufeff# pages\r\n{log}/missing\r\nnonsense\r\n"}
    server = start({"warmup": {"urls": "urls.txt"}}, files)
    assert server.get().json()["served"] == ["/a", "/missing"]
    assert "line 5" in server.events("warmup", stage="reading")[0]["message"]
    assert "GET /missing got status 404" in server.events("warmup", stage="no_page")[0]["message"]
    (server.directory / "urls.txt").unlink()
    assert "warmup.urls: cannot read" in deploy(server, "two").stderr


def access_log(*requests):
    return "".join(f'::1 - - [x] "GET {url} HTTP/1.1" {status} 5\n' for url, status in requests)


def test_of_a_log_only_pages_that_are_nobodys_own_are_sent(start):
    log = access_log(
        ("/a", 200),
        ("/b", 304),
        ("/raise", 500),
        ("/logout", 302),
        ("/unsubscribe?token=4f1c9a", 200),
        ("/confirm/xKq-PzLmwRtY_vBnHsDe", 200),
    )
    log += '{"method": "GET", "path": "/c", "status": 302}\n'
    config = {"warmup": {"urls": "access.log"}, "refork": {"after": "off", "probation": "0s"}}
    server = start(config, {"access.log": log})
    assert set((server.directory / "warmed").read_text().split()[2::3]) == {"/a", "/b"}
    assert server.events("warmup", stage="reading")
    (server.directory / "access.log").write_text(access_log(("/login", 302)))
    assert deploy(server, "two").returncode == 0


@pytest.mark.parametrize(("url", "timeout"), [("/raise", 60), ("/hang", 1), ("/events/{}", 60)])
def test_a_logged_page_that_fails_or_never_ends_is_tried_once_and_stops_nothing(
    start, url, timeout
):
    log = access_log(*[(url.format(number), 200) for number in range(9)], ("/a", 200))
    config = {"warmup": {"urls": "access.log"}, "timeouts": {"request": f"{timeout}s"}}
    server = start(config, {"access.log": log})
    sent = (server.directory / "warmed").read_text().split()[2::3]
    assert [path for path in sent if path != "/a"] == [url.format(0)]
    assert (generations(server), server.get().json()["served"]) == ({1}, ["/a"])
    assert url.format(0) in server.events("warmup", stage="no_page")[0]["message"]


def test_a_release_that_raises_on_every_logged_page_is_refused(start):
    log = access_log(("/a", 200), ("/b", 200))
    server = start({"warmup": {"urls": "access.log"}}, {"access.log": log})
    assert "got status 500" in deploy(server, "broken").stderr
    assert server.get().json()["release"] == "one"


def test_a_reload_under_traffic_takes_over_warm_and_runs_no_request_twice(start):
    server = start({})
    with Load(server.address, browse) as load:
        load.wait_for(20)
        assert deploy(server, "two").returncode == 0
    assert generations(server) == {1}
    assert server.get().json() == {"release": "two", "served": PATHS}
    server.wait_until(lambda status: status["requests"] == load.completed + 1)
    [refork] = server.status()["reforks"]
    assert (refork["cause"], refork["generation"], refork["outcome"]) == ("reload", 1, "done")


def test_a_bad_release_gets_only_a_trickle(start):
    server = start({})
    pids = server.worker_pids()
    with Load(server.address, browse, clients=1, check=False) as load:
        load.wait_for(20)
        assert "undone" in deploy(server, "broken").stderr
    assert server.worker_pids() == pids
    by_route = Counter(failure.number % len(PATHS) for failure in load.failures)
    # Three failures make a route suspect, and two more confirm it.
    assert max(by_route.values()) == 5


def test_a_reload_does_not_wait_without_traffic_or_with_live_off(start):
    server = start({})
    assert deploy(server, "two").returncode == 0
    server.configure({"warmup": {"live": "off"}})
    with Load(server.address, browse) as load:
        load.wait_for(20)
        assert deploy(server, "three").returncode == 0
    assert (generations(server), server.events("warmup")) == ({0}, [])


def test_the_trickle_leaves_out_a_route_that_is_known_to_make_workers_unfit(start):
    server = start({})
    server.get("/thread")
    assert server.command("promote", check=False).returncode != 0
    with Load(server.address, "/thread", clients=1) as kept, Load(server.address, browse):
        kept.wait_for(20)
        assert deploy(server, "two").returncode == 0
    assert generations(server) == {1}
