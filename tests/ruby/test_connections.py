"""Real PostgreSQL and Redis connections across generations."""

from pathlib import Path

import pytest

from ruby.helpers import RUBY_APPS, begin, obstacles, wait_for_note
from support import Load, runtimes
from support.steps import open_gate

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


@pytest.mark.parametrize("runtime", [OLD, NEW], ids=["redis4", "redis5"])
def test_a_redis_subscriber_is_left_connected(serve, redis, runtime):
    rackup = f"""
        require "redis"
        run lambda {{ |_|
          $heard ||= Queue.new.tap do |heard|
            Thread.new do
              Redis.new(url: "{redis.url}", reconnect_attempts: 0).subscribe("news") do |on|
                on.subscribe {{ heard << "subscribed" }}
                on.message {{ |_, text| heard << text }}
              end
            end
          end
          [200, {{}}, [$heard.pop]]
        }}
    """
    server = serve("config.ru", {"workers": 1}, runtime=runtime, files={"config.ru": rackup})
    assert server.get().text == "subscribed"
    assert "config.ru:6" in obstacles(server)
    redis.query("publish", "news", "still here")
    assert server.get().text == "still here"


def test_sequel_gives_each_fiber_its_own_transaction(serve, postgres):
    rackup = f"""
        require "sequel"
        require "{RUBY_APPS / "support"}"
        DB = Sequel.connect("{postgres.url}")
        DB.create_table!(:fiber_orders) {{ String :name }}
        run lambda {{ |env|
          name = env["QUERY_STRING"]
          DB.transaction do
            DB[:fiber_orders].insert(name:)
            next if name == "kept"

            Support.note("waiting")
            Support.wait_for_gate("rollback")
            raise Sequel::Rollback
          end
          Support.json
        }}
    """
    config = {"workers": 1, "fibers": 2}
    server = serve("config.ru", config, runtime=OLD, files={"config.ru": rackup})
    with begin(server, "/?undone") as undone:
        wait_for_note(server, "waiting")
        assert server.get("/?kept").status == 200
        open_gate(server, "rollback")
        assert undone.response().status == 200
    assert postgres.query("SELECT name FROM fiber_orders").split() == ["kept"]


def test_an_in_memory_database_of_active_record_stays_with_its_worker(serve):
    rackup = """
        require "active_record"
        ActiveRecord::Base.establish_connection(adapter: "sqlite3", database: ":memory:")
        run lambda { |_|
          database = ActiveRecord::Base.connection
          $made ||= database.execute("CREATE TABLE answers AS SELECT 42")
          [200, {}, [database.select_value("SELECT * FROM answers").to_s]]
        }
    """
    server = serve("config.ru", {"workers": 1}, runtime=OLD, files={"config.ru": rackup})
    assert server.get().text == "42"
    assert "in-memory" in obstacles(server)
    assert server.get().text == "42"


WAL = """
    require "sqlite3"
    def connect
      SQLite3::Database.new("shop.db").tap do |database|
        database.busy_timeout = 20_000
        database.execute("PRAGMA journal_mode = WAL")
      end
    end
    connect.tap { _1.execute("CREATE TABLE hits (id INTEGER PRIMARY KEY)") }.close
    DATABASES = Hash.new { |all, key| all[key] = connect }
    run lambda { |_|
      database = DATABASES[%s]
      id = database.get_first_value("INSERT INTO hits DEFAULT VALUES RETURNING id")
      [200, {}, ["#{id} #{Process.pid}"]]
    }
"""


def test_a_wal_database_that_each_process_opens_for_itself_is_no_obstacle(serve):
    files = {"config.ru": WAL % "Process.pid"}
    server = serve("config.ru", {"workers": 2}, runtime=OLD, files=files)
    ids = []
    for generation in (1, 2):
        ids += [int(server.get().text.split()[0]) for _ in range(5)]
        server.command("promote")
        server.wait_for_full_strength(generation=generation)
    last, pid = server.get().text.split()
    assert [*ids, int(last)] == list(range(1, 12))
    # With its parent's connection still open, SQLite would take no lock of its own.
    inode = (server.directory / "shop.db-shm").stat().st_ino
    locks = Path("/proc/locks").read_text().splitlines()
    assert any(f" {pid} " in lock and f":{inode} " in lock for lock in locks)


def test_a_wal_database_that_a_fork_would_go_on_using_is_an_obstacle(serve):
    server = serve("config.ru", {"workers": 2}, runtime=OLD, files={"config.ru": WAL % ":shop"})
    for _ in range(5):
        server.get()
    assert "shop.db" in obstacles(server)
