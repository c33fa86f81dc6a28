"""No adapter closes a connection whose session a request has changed."""

import pytest

from ruby_libraries.library_app import evaluate, refused_findings, start
from support import CACHE, Runtime, runtimes
from support.sessions import PASSING
from support.steps import promote

RAILS_7 = Runtime("rails-7.2", CACHE / "rails-7.2/ruby")
# Each defines `query(sql)`, is loaded by a request, and sets something up at each connect.
ACTIVE_RECORD = """
def query(sql)
  require "active_record"
  $connected ||= ActiveRecord::Base.establish_connection(
    ENV["URL"].start_with?("postgres") ? ENV["URL"] : { adapter: "sqlite3", database: ENV["URL"] }
  )
  ActiveRecord::Base.connection.execute(sql).first&.values&.first
end
"""
SEQUEL = """
def query(sql)
  require "sequel"
  $database ||= if ENV["URL"].start_with?("postgres")
                  Sequel.connect(ENV["URL"], connect_sqls: ["SET work_mem = '9MB'"])
                else
                  Sequel.sqlite(ENV["URL"])
                end
  sql.start_with?("SELECT") ? $database.fetch(sql).single_value : $database.run(sql)
end
"""
# What changes a session, what then shows 7, and what undoes it.
CHANGES = [
    ("CREATE TEMP TABLE ranks AS SELECT 7", "SELECT * FROM ranks", "DROP TABLE ranks"),
    ("/* tenant */ SET app.shop = '7'", "SELECT current_setting('app.shop')", "RESET app.shop"),
    (
        "SELECT pg_try_advisory_lock_shared(7)",
        "SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()",
        "SELECT pg_advisory_unlock_shared(7)",
    ),
]


def query(server, sql):
    return evaluate(server, f'query("{sql}")')


@pytest.mark.parametrize(
    ("runtime", "library", "threads"),
    [(runtimes.RUBY, ACTIVE_RECORD, 1), (RAILS_7, ACTIVE_RECORD, 1), (runtimes.RUBY, SEQUEL, 2)],
    ids=["activerecord-6", "activerecord-7", "sequel"],
)
def test_a_changed_session_is_kept_until_the_change_is_undone(
    serve, postgres, runtime, library, threads
):
    server = start(serve, runtime, library, {"workers": 1, "threads": threads}, URL=postgres.url)
    for change, _, _ in CHANGES:
        query(server, change)
    refused_findings(server)
    findings = server.status()["findings"]
    assert [(each["kind"], each["route"]) for each in findings] == [("library", "POST /eval")]
    for _, show, undo in CHANGES:
        assert query(server, show) == "7"
        refused_findings(server)
        query(server, undo)
    query(server, PASSING)
    query(server, "SELECT 1 WHERE false AND pg_try_advisory_lock(7)")
    promote(server)
    assert query(server, "SELECT 7") == "7"


def test_a_session_that_the_boot_has_changed_and_set_aside_is_no_workers(serve, postgres):
    listener = f"""{ACTIVE_RECORD}
        query("SELECT 1")
        LISTENER = ActiveRecord::Base.connection_pool.checkout
        ActiveRecord::Base.connection_pool.remove(LISTENER)
        LISTENER.execute("LISTEN jobs")
    """
    server = start(serve, RAILS_7, listener, {"workers": 1}, URL=postgres.url)
    query(server, "SELECT 1")
    promote(server)
    assert query(server, "SELECT 7") == "7"


def test_a_worker_with_a_lock_in_a_database_keeps_its_place(serve, postgres):
    server = start(serve, runtimes.RUBY, SEQUEL, {"workers": 2}, URL=postgres.url)
    pid = int(evaluate(server, "query('SELECT pg_advisory_lock(9)'); $$"))
    server.wait_until(lambda _: server.command("promote", check=False).returncode == 0)
    assert [each["pid"] for each in server.status()["workers"] if each["pinned_by"]] == [pid]
    assert postgres.query("SELECT pg_try_advisory_lock(9)") == "f"


@pytest.mark.parametrize("library", [ACTIVE_RECORD, SEQUEL], ids=["activerecord", "sequel"])
def test_an_in_memory_database_keeps_its_tables_however_it_is_spelt(serve, library):
    server = start(
        serve,
        RAILS_7 if library is ACTIVE_RECORD else runtimes.RUBY,
        library,
        {"workers": 1},
        URL="file::memory:?cache=shared",
    )
    query(server, "CREATE TABLE kept AS SELECT 7")
    server.command("promote", check=False)
    assert query(server, "SELECT * FROM kept") == "7"


def test_a_redis_client_stays_in_the_database_that_a_request_selected(serve, redis):
    runtime = runtimes.RUBY.with_libraries("redis-client", "redis5")
    code = f'require "redis"; REDIS = Redis.new(url: "{redis.url}")\n'
    server = start(serve, runtime, code, {"workers": 1})
    evaluate(server, "REDIS.select(3)")
    refused_findings(server)
    assert "db=3" in evaluate(server, "REDIS.call('CLIENT', 'INFO')")


@pytest.mark.parametrize(
    ("runtime", "library", "raw"),
    [
        (RAILS_7, ACTIVE_RECORD, "ActiveRecord::Base.connection.raw_connection.exec(sql)"),
        (runtimes.RUBY, SEQUEL, "$database.synchronize { |driver| driver.exec(sql) }"),
    ],
    ids=["activerecord", "sequel"],
)
def test_statements_that_the_app_gives_to_the_driver_count_too(
    serve, postgres, runtime, library, raw
):
    code = f"{library}\ndef raw(sql) = {raw}\n"
    server = start(serve, runtime, code, {"workers": 1}, URL=postgres.url)
    query(server, "SELECT 1")
    change, show, undo = CHANGES[0]
    evaluate(server, f'raw("{change}")')
    refused_findings(server)
    assert query(server, show) == "7"
    evaluate(server, f'raw("{undo}")')
    promote(server)
