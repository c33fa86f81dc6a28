"""Real PostgreSQL and Redis connections across generations."""

import pytest

from harness import Load, runtimes
from ruby.helpers import RUBY_APPS

OLD = runtimes.RUBY.with_libraries("redis-client")
NEW = OLD.with_libraries("activerecord7", "redis5")
CLOSE_PG = "before_fork do\n  $pg&.close\n  $pg = nil\nend\n"


@pytest.fixture
def start(serve, postgres, redis):
    def start(libraries, config, runtime=OLD, env=None, files=None):
        env = {"DATABASE_URL": postgres.url, "REDIS_URL": redis.url, **(env or {})}
        config = {"env": {"LIBRARIES": libraries, **env}, **config}
        return serve(RUBY_APPS / "stores.ru", config, runtime=runtime, files=files)

    return start


def ask(client, number):
    response = client.get(f"/{number}")
    assert response.status == 200, response
    assert set(response.json()["echoes"].values()) == {str(number)}


def every(requests, **config):
    return {"refork": {"after": [requests], "probation": "0s"}, **config}


@pytest.mark.parametrize(
    ("runtime", "model", "generations"),
    [(OLD, {}, 20), (NEW, {"threads": 2}, 4)],
    ids=["activerecord6-redis4", "activerecord7-redis5-threads"],
)
def test_known_libraries_need_no_hooks(start, runtime, model, generations):
    server = start("active_record sequel redis redis_client", every(5, **model), runtime)
    with Load(server.address, ask, pause=0.02):
        status = server.wait_for_full_strength(generations, timeout=240)
    assert status["findings"] == []
    assert not server.events("promotion_failed")


def test_active_record_on_fibers_needs_no_hooks(start):
    server = start("active_record", every(5, workers=1, fibers=4), NEW)
    with Load(server.address, ask, pause=0.02):
        status = server.wait_for_full_strength(generation=2)
    assert status["findings"] == []


def test_known_libraries_that_connect_during_boot_are_not_shared(start):
    server = start("active_record sequel redis redis_client", {}, env={"CONNECT_AT_BOOT": "1"})
    with Load(server.address, ask) as load:
        load.wait_for(30)
    assert server.status()["findings"] == []


def test_bare_pg_stops_promotions_until_a_hook_closes_it(start, postgres):
    server = start("pg", every(5), files={"hooks.rb": CLOSE_PG})
    with Load(server.address, ask, pause=0.01) as load:
        (finding,) = server.wait_until(lambda status: status["findings"])
        assert finding["subject"] == f"{postgres.host}:{postgres.port}"
        assert finding["blocks"]
        assert "before_fork" in finding["fix"]
        load.wait_for(30)
        assert server.status()["generation"] == 0

        server.configure({"hooks": "hooks.rb"})
        server.command("reload")
        server.wait_for_full_strength(generation=3)


def test_a_severed_connection_goes_on_working_for_its_owner(start):
    # The new generation cannot start, so the promoted worker stays.
    hooks = "after_mold_fork { |_, mold| $pg.exec('SELECT 1') if mold.generation.positive? }"
    config = {"workers": 1, "hooks": "hooks.rb", "fork_safety": {"connections": "sever"}}
    server = start("pg", config, files={"hooks.rb": hooks})
    worker = server.get("/1").json()["pid"]
    assert "PG::" in server.command("promote", check=False).stderr
    assert server.get("/2").json() == {"pid": worker, "echoes": {"pg": "2"}}


def test_an_exiting_worker_says_no_goodbye_on_a_kept_connection(start):
    server = start("pg", {"workers": 1, "fork_safety": {"connections": "keep"}})
    worker = server.get("/1").json()["pid"]
    server.command("promote")
    server.wait_for_event("worker_exit", pid=worker)
    assert server.get("/2").json()["echoes"] == {"pg": "2"}
