"""A generation that is worse than the one before is undone. Trouble that both share is not."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from support import Load, Postgres, runtimes
from support.python_apps import probe, run

CONFIG = {"workers": 2, "refork": {"probation": "5m"}, "timeouts": {"request": "500ms"}}
HOOKS = """
    def after_worker_fork(server, worker):
        __import__("probe").scope["generation"] = worker.generation
"""


def post(code):
    return lambda client, number: client.post("/", code.format(number=number).encode())


def assert_undone(server):
    server.wait_for_event("undone", generation=1)
    status = server.wait_until(
        lambda status: [w["generation"] for w in status["workers"]] == [0, 0] and status,
        "every worker to be of the old generation",
    )
    assert status["generation"] == 0
    assert status["reforks"][-1]["outcome"] == "undone"
    assert "undone" in status["promotion"]["reason"]


def assert_kept(server):
    status = server.wait_until(
        lambda status: status["promotion"]["state"] not in ("rolling", "probation") and status,
        "the end of the probation",
    )
    assert (status["generation"], status["reforks"][-1]["outcome"]) == (1, "done")
    assert server.events("undone") == []


@pytest.mark.parametrize("fault", ["1 / 0", "os._exit(1)", "__import__('time').sleep(100)"])
def test_a_generation_that_fails_crashes_or_hangs_is_undone(fault):
    with probe(CONFIG, hooks=HOOKS) as server:
        with Load(server.address, post(f"if generation: {fault}"), check=False) as load:
            load.wait_for(20)
            server.command("promote", check=False)
            assert_undone(server)
        assert run(server, "result = generation") == 0


@pytest.mark.parametrize("fault", ["raise OSError('no start')", "__import__('time').sleep(100)"])
def test_a_generation_whose_workers_never_start_is_undone_with_no_failed_request(fault):
    hooks = f"def after_worker_fork(server, worker):\n    if worker.generation: {fault}"
    config = {"workers": 2, "timeouts": {"spawn": "3s"}}
    with probe(config, hooks=hooks) as server, Load(server.address, post(""), pause=0.05):
        workers = server.worker_pids()
        result = server.command("promote", check=False)
        assert result.returncode != 0
        assert "undone" in result.stderr
        assert_undone(server)
        assert server.worker_pids() == workers


def routes(source):
    """Of an app that answers / and fails /bug, and does as `source` says with /orders."""
    return f"""
def application(environ, start_response):
    assert environ["PATH_INFO"] != "/bug"
    if environ["PATH_INFO"] == "/orders":
        {source}
    start_response("200 OK", [])
    return [b"ok"]
"""


@pytest.mark.parametrize("after", ["off", "auto"])
def test_a_release_that_breaks_a_route_with_a_tenth_of_the_traffic_is_undone(serve, after):
    config, files = {"refork": {"after": after}}, {"app.py": routes("pass")}
    server = serve("app:application", config, runtime=runtimes.PYTHON, files=files)

    def browse(client, number):
        return client.get("/" if number % 10 else "/orders")

    with Load(server.address, browse, pause=0.01, check=False) as load:
        load.wait_for(20)
        (server.directory / "app.py").write_text(routes("raise KeyError('no such column')"))
        assert "GET /orders" in server.command("reload", check=False).stderr
    server.wait_until(lambda it: {worker["lineage"] for worker in it["workers"]} == {0})
    assert server.get("/orders").status == 200


def test_a_page_that_fails_in_both_releases_undoes_no_reload(serve):
    server = serve("app:application", runtime=runtimes.PYTHON, files={"app.py": routes("pass")})
    with ThreadPoolExecutor(1) as background:
        reload = background.submit(server.command, "reload")
        server.wait_for_event("rolled")
        assert server.get("/bug").status == 500
        reload.result()
    server.wait_until(lambda it: [mold["lineage"] for mold in it["molds"]] == [1])


def test_on_default_timeouts_a_release_that_hangs_fails_its_reload():
    with probe({"workers": 2, "refork": {"probation": "5s"}}, boot="hangs = False") as server:
        request = post("if hangs: __import__('time').sleep(1000)")
        with Load(server.address, request, pause=0.05, check=False):
            (server.directory / "boot.py").write_text("hangs = True")
            result = server.command("reload", check=False)
        assert result.returncode == 1
        assert server.status()["reforks"][-1]["outcome"] == "undone"
        assert run(server, "result = hangs") is False


def test_a_generation_whose_bodies_fail_after_a_good_head_is_undone(serve):
    app = """
        Body = Class.new { def each = $broken ? raise("no body") : yield("ok") }
        run ->(_) { [200, {}, Body.new] }
    """
    hooks = "after_worker_fork { |_, worker| $broken = worker.generation.positive? }"
    files = {"config.ru": app, "hooks.rb": hooks}
    server = serve("config.ru", {"hooks": "hooks.rb"}, runtime=runtimes.RUBY, files=files)
    with Load(server.address, check=False):
        server.command("promote", check=False)
        assert_undone(server)


def test_a_roll_that_is_cut_short_is_not_recorded_as_done():
    hooks = """
        import os, time

        def after_worker_fork(server, worker):
            while worker.generation:
                time.sleep(1)
    """
    config = {"timeouts": {"spawn": "5m"}}
    with probe(config, hooks=hooks) as server, ThreadPoolExecutor(1) as background:
        background.submit(server.command, "promote", check=False)
        server.wait_for_event("refork")
        server.command("reload")
        assert [each["outcome"] for each in server.status()["reforks"]] == ["aborted", "done"]


def test_an_undone_generation_is_tried_again():
    hooks = """
        import os

        def after_worker_fork(server, worker):
            assert not (worker.generation and os.path.exists("fault"))
    """
    with probe({"refork": {"after": [5, "stop"]}}, hooks=hooks) as server:
        (server.directory / "fault").touch()
        with Load(server.address, post(""), pause=0.05):
            server.wait_for_event("undone")
            (server.directory / "fault").unlink()
            server.wait_for_full_strength(generation=1)


def test_a_database_outage_during_probation_undoes_nothing():
    with Postgres() as database, probe({**CONFIG, "timeouts": {}}, boot="import psycopg") as server:
        query = post(f"psycopg.connect('{database.url}').close()")
        with Load(server.address, query, requests=10) as load:
            load.join()
        server.command("promote")
        assert server.status()["promotion"]["state"] == "probation"
        database.close()
        with Load(server.address, query, check=False) as load:
            assert_kept(server)
        assert load.failures
        assert not load.results


def test_one_broken_url_undoes_nothing():
    with (
        probe({**CONFIG, "timeouts": {}}) as server,
        Load(server.address, post("assert {number} % 3"), check=False) as load,
    ):
        server.command("promote")
        assert_kept(server)
    assert load.failures
