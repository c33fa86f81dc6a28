"""`refork routes`, and all else that says which request is to blame."""

import contextlib
import itertools
import json
import random
import re
import sqlite3
import string
import uuid

import pytest

from support import Client, Load, runtimes, wait_until
from support.conformance import PYTHON, RUBY, RUST

APPS = {
    "python": (
        runtimes.PYTHON,
        "app:application",
        "app.py",
        """
import ctypes, gc, time

kept, cache, shared = [], [], [bytearray(b"s" * (1 << 20)) for _ in range(64)]
libc = ctypes.CDLL(None)
libc.malloc.restype = ctypes.c_void_p

def application(environ, start_response):
    match environ["PATH_INFO"]:
        case "/leak": kept.append(b"x" * 400_000)
        case "/native": ctypes.memset(libc.malloc(400_000), 1, 400_000)
        case "/warm": cache or cache.append(b"x" * (10 << 20))
        case "/churn": bytearray(b"x" * (8 << 20))
        case "/unshare": shared.insert(0, shared.pop()); shared[0][::4096] = b"u" * 256
        case "/collect": gc.collect()
    until = time.thread_time() + float(environ["QUERY_STRING"] or 0)
    while time.thread_time() < until:
        pass
    start_response("200 OK", [])
    return [b"ok"]
""",
    ),
    "ruby": (
        runtimes.RUBY,
        "config.ru",
        "config.ru",
        """
require "fiddle"
kept, cache, shared = [], nil, Array.new(64) { "s" * (1 << 20) }
clock = -> { Process.clock_gettime(Process::CLOCK_THREAD_CPUTIME_ID) }
libc, long = Fiddle::Handle::DEFAULT, Fiddle::TYPE_LONG
memset = Fiddle::Function.new(libc["memset"], [long] * 3, long)
malloc = Fiddle::Function.new(libc["malloc"], [long], long)
run(lambda do |env|
  case env["PATH_INFO"]
  when "/leak" then kept << ("x" * 400_000)
  when "/native" then memset.call(malloc.call(400_000), 1, 400_000)
  when "/warm" then cache ||= "x" * (10 << 20)
  when "/churn" then "x" * (8 << 20)
  when "/unshare" then shared.rotate!.first.then { |text| 256.times { text.setbyte(_1 * 4096, 1) } }
  when "/collect" then GC.start
  end
  ending = clock.call + env["QUERY_STRING"].to_f
  nil while clock.call < ending
  [200, {}, ["ok"]]
end)
""",
    ),
}


@pytest.fixture(params=APPS)
def planted(request, serve):
    runtime, app, name, source = APPS[request.param]
    return serve(app, runtime=runtime, files={name: source})


def routes(server, *flags):
    return json.loads(server.command("routes", "--json", *flags).stdout)["routes"]


def counted(server, requests, *flags):
    wait_until(lambda: sum(each["requests"] for each in routes(server)) == requests)
    return {each["route"]: each for each in routes(server, *flags)}


def access_lines(server, count):
    def lines():
        whole = (server.directory / "access.log").read_text("ascii").split("\n")[:-1]
        return whole if len(whole) >= count else None

    return wait_until(lines, f"{count} lines of access log")


def test_each_route_has_its_counts_and_its_time_split_up(start):
    server = start({"workers": 1})
    blocker, waiting = server.begin(), server.enqueue("/orders/1")
    server.wait_until(lambda status: status["queue"]["oldest_seconds"] > 0.3)
    blocker.finish(), waiting.finish()
    for path in ("/raise", "/spin?seconds=0.2", "/status?code=404"):
        server.get(path)
    server.post("/orders/2")
    found = counted(server, 6)
    order, spin = found["POST /orders/:id"], found["GET /spin"]
    assert (order["requests"], order["errors"], found["GET /raise"]["errors"]) == (2, 0, 1)
    assert order["p99_seconds"] >= order["queue_seconds"] / 2 > 0.15
    assert order["p50_seconds"] < order["p99_seconds"]
    assert spin["run_seconds"] >= spin["cpu_seconds"] >= 0.19
    assert found["POST /wait"]["run_seconds"] > 0.3
    for column, first in {"errors": "GET /raise", "cpu": "GET /spin"}.items():
        assert routes(server, "--sort", column)[0]["route"] == first
        assert server.command("routes", "--sort", column).stdout.split("\n")[1].startswith(first)


@pytest.mark.parametrize("cpu_seconds", [0, 0.004], ids=["light", "collected"])
@pytest.mark.parametrize("leak", ["/leak", "/native"])
def test_a_leak_is_told_from_warming_up_garbage_and_unsharing(planted, leak, cpu_seconds):
    paths = [leak, "/warm", "/churn", "/unshare", "/"]
    with planted.client() as client:
        for number in range(600):
            # Not in turn, as real requests never are.
            client.get(f"{paths[hash((number, 1)) % len(paths)]}?{cpu_seconds}")
    found = counted(planted, 600, "--sort=memory")
    assert [name for name, route in found.items() if route["leaking"]] == [f"GET {leak}"]
    assert 200_000 < found[f"GET {leak}"]["leak_bytes_per_request"] < 600_000
    assert found["GET /warm"]["memory_growth_bytes"] > 5 << 20
    assert found["GET /unshare"]["memory_growth_bytes"] < 8 << 20
    assert re.match(
        rf"GET {leak} .* leaks", planted.command("routes", "--sort=memory").stdout.split("\n")[1]
    )


THREADED = {
    "python": """
import threading, time

kept, own = [], threading.local()

def application(environ, start_response):
    match environ["PATH_INFO"]:
        case "/leak": kept.append(b"x" * 400_000)
        case "/warm": own.cache = getattr(own, "cache", None) or b"x" * (3 << 20)
    time.sleep(float(environ["QUERY_STRING"] or 0))
    start_response("200 OK", [])
    return [b"ok"]
""",
    "ruby": """
kept, own = [], {}.compare_by_identity
run(lambda do |env|
  case env["PATH_INFO"]
  when "/leak" then kept << ("x" * 400_000)
  when "/warm" then own[Thread.current] ||= "x" * (3 << 20)
  end
  sleep env["QUERY_STRING"].to_f
  [200, {}, ["ok"]]
end)
""",
}


@pytest.mark.parametrize("language", THREADED)
def test_threads_that_warm_up_are_no_leak_and_rank_below_one(serve, language):
    runtime, app, name, _ = APPS[language]
    config = {"workers": 1, "threads": 48}
    server = serve(app, config, runtime=runtime, files={name: THREADED[language]})
    with Load(server.address, "/warm?0.02", clients=8, requests=64, pause=0) as load:
        load.join()
    assert not counted(server, 64)["GET /warm"]["leaking"]
    with server.client() as client:
        for _ in range(150):
            client.get("/leak")
    found = counted(server, 214, "--sort=memory")
    assert [(name, route["leaking"]) for name, route in found.items()] == [
        ("GET /leak", True),
        ("GET /warm", False),
    ]


def test_garbage_collection_is_timed(planted):
    planted.get("/collect")
    route = counted(planted, 1)["GET /collect"]
    assert 0 < route["gc_seconds"] <= route["run_seconds"]


@pytest.mark.parametrize("subject", [RUST, RUBY, PYTHON], ids=str)
def test_a_worker_replaced_for_memory_is_logged_with_the_route_that_grew_it(start, subject):
    server = start({"workers": 1, "limits": {"worker_memory": "50MiB"}}, subject)
    # One that is past the limit when it is first measured is logged as `memory_limit_low`.
    server.wait_until(lambda status: status["workers"][0]["private_bytes"])
    for path in ("/", "/", "/", "/grow?mib=80", "/"):
        server.get(path)
    event = server.wait_for_event("worker_memory")
    assert event["routes"][0]["route"] == "GET /grow"
    assert event["routes"][0]["bytes"] > 70 << 20
    assert "GET /grow" in event["message"]


def test_random_paths_push_out_no_real_route_and_make_no_label(start):
    def visit(client, number):
        made_up = "/".join(re.sub(r"\d", "x", uuid.uuid4().hex)[:6] for _ in range(3))
        return client.get(f"/orders/{number}" if number % 50 == 0 else f'/{made_up}"\\{{')

    server = start({"metrics": {"listen": "127.0.0.1:0"}})
    with Load(server.address, visit, requests=20_000, pause=0) as load:
        load.join()
    found = counted(server, 20_000)
    assert len(found) <= 513
    assert found["GET /orders/:id"]["requests"] == 400
    assert all(re.fullmatch(r"[\w /:.]+", name) for name in found)
    text = scrape(server)
    assert 'refork_route_requests_total{route="GET /orders/:id"} 400' in text
    assert text.count("refork_route_requests_total{") <= 100
    assert len(re.findall(r'^refork_worker_pss_bytes\{pool="main",worker="[01]"', text, re.M)) == 2


def scrape(server):
    with Client(server.status()["metrics_listen"]) as client:
        return client.get("/metrics").text


def test_a_token_in_a_path_is_no_label_however_often_it_comes(start):
    server, chance = start({"metrics": {"listen": "127.0.0.1:0"}}), random.Random(1)
    with server.client() as client:
        for alphabet in (string.ascii_letters + "-_", string.ascii_lowercase) * 5:
            token = "".join(chance.choices(alphabet, k=20))
            for _ in range(20):
                client.get(f"/feeds/{token}")
    assert set(re.findall('route="(.*?)"', scrape(server))) == {"GET /feeds/:id"}


def test_after_a_crawl_a_busy_route_is_listed_and_gets_a_label(start):
    server = start({"metrics": {"listen": "127.0.0.1:0"}})
    paths = ["/" + "/".join(parts) for parts in itertools.product("abcdefghijklmn", repeat=3)]
    with server.client() as client:
        for path in paths + paths[:100] * 10:
            client.get(path)
        assert scrape(server).count("refork_route_requests_total{") == 90
        for _ in range(100):
            client.get("/cart/pay")
    assert "GET /cart/pay" in [each["route"] for each in routes(server)]
    assert 'refork_route_requests_total{route="GET /cart/pay"}' in scrape(server)


def test_slow_requests_are_logged_with_their_stacks_at_a_bounded_rate(start):
    server = start({"workers": 1, "threads": 30, "log": {"slow": "200ms"}}, PYTHON)
    server.get("/")
    calls = [server.begin() for _ in range(30)]
    event = server.wait_for_event("slow_request", 10)
    assert (event["route"], event["path"]) == ("POST /wait", "/wait")
    assert "app.py" in event["backtrace"]
    assert event["run_seconds"] >= 0.2
    server.wait_until(lambda status: status["workers"][0]["request"]["age_seconds"] > 3)
    for call in calls:
        call.finish()
    server.get("/sleep?seconds=1")
    server.wait_for_event("slow_request", path="/sleep")
    events = server.events("slow_request")
    assert len(events) + sum(each.get("skipped", 0) for each in events) == 31
    assert len(events) < 31


def test_a_python_request_in_native_code_has_a_stack_too(serve):
    app = """
import sqlite3

def application(environ, start_response):
    database = sqlite3.connect("db", timeout=60)
    open("waiting", "w").close()
    database.execute("begin exclusive")
    start_response("200 OK", [])
    return [b"ok"]
"""
    server = serve(
        "app:application", {"workers": 1}, runtime=runtimes.PYTHON, files={"app.py": app}
    )
    with (
        contextlib.closing(sqlite3.connect(server.directory / "db")) as holder,
        server.raw() as call,
    ):
        holder.execute("begin exclusive")
        call.send(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n")
        wait_until((server.directory / "waiting").exists)
        wait_until(lambda: 'app.py", line 7' in server.command("backtrace", 0).stdout)
        assert server.command("backtrace", 0).stdout.count("app.py") == 1
        holder.rollback()
        assert call.response().status == 200


def test_backtrace_names_an_unknown_worker_and_escapes_a_clients_text(server):
    assert "there is no worker 9" in server.command("backtrace", 9, check=False).stderr
    with server.raw() as call:
        call.send(b"GET /wait?tag=a HTTP/1.1\r\nHost: test\r\nX-Request-Id: \xc2\x9b2J\r\n\r\n")
        pid = server.wait_for_entry("ran", detail="a").pid
        assert r"request id \xC2\x9B2J" in server.command("backtrace", f"pid:{pid}").stdout
        (server.state / "gate.a").touch()


@pytest.mark.parametrize("subject", [RUST, RUBY, PYTHON], ids=str)
def test_a_requests_id_joins_the_access_log_to_the_other_log(start, subject):
    server = start({"workers": 1, "log": {"access": "access.log"}}, subject)
    server.get("/raise", headers={"X-Request-Id": 'a"b'})
    server.get("/raise")
    given, made = map(json.loads, access_lines(server, 2))
    assert given["request_id"] == r"a\x22b"
    assert re.fullmatch("[0-9a-f]{32}", made["request_id"])
    for line in (given, made):
        assert server.wait_for_event("app", request_id=line["request_id"])["path"] == "/raise"
        worker = (line["worker"], line["pid"], line["generation"])
        assert (line["route"], worker) == ("GET /raise", (0, server.worker_pids()[0], 0))
        assert min(line["queue_seconds"], line["cpu_seconds"]) >= 0


def test_the_app_gets_an_id_only_if_asked_and_text_lines_get_the_fields_listed(serve):
    app = 'run ->(env) { [200, {}, [env["HTTP_X_REQUEST_ID"].to_s]] }'
    fields = ["request_id", "route", "worker", "cpu_seconds"]
    log = {"format": "text", "access": "access.log", "access_fields": fields}
    config = {"workers": 1, "log": log}
    server = serve("config.ru", config, runtime=runtimes.RUBY, files={"config.ru": app})
    assert server.get().text == ""
    server.configure({"http": {"request_id": True}})
    server.command("reload")
    made = server.get("/a/1").text
    assert server.get(headers={"X-Request-Id": "mine"}).text == "mine"
    ending = rf'\d request_id="{made}" route="GET /a/:id" worker=0 cpu_seconds=\d+\.\d{{6}}$'
    assert re.search(ending, access_lines(server, 3)[1])
