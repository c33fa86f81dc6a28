"""The sqlite3 gem, used directly. From 2.1 on it closes each writable database in a fork."""

import pytest

from ruby_libraries.library_app import (
    DEBIAN_12,
    DEBIAN_14,
    call,
    refused_findings,
    start,
    use_through_generations,
)

APP = """
require "sqlite3"
def connect(**options) = SQLite3::Database.new("shop.db", options).tap { _1.busy_timeout = 20_000 }
connect.tap { _1.execute("CREATE TABLE hits (word)") }.close
sleep 0.1 # So that the file is plainly older than the workers.
DATABASES = {}
def database = %s
def ask(word)
  shop = database
  shop.execute("INSERT INTO hits VALUES (?)", [word]) if ENV["WRITES"] == "True"
  shop.get_first_value("SELECT ? FROM (SELECT count(*) FROM hits)", word)
end
"""
KEPT = "DATABASES[:shop] ||= connect"


@pytest.mark.parametrize(
    ("runtime", "database", "writes"),
    [
        (DEBIAN_12, KEPT, True),
        (DEBIAN_14, "DATABASES[Process.pid] ||= connect", True),
        (DEBIAN_14, f"{KEPT}(readonly: true)", False),
        (DEBIAN_14, "connect", True),
    ],
    ids=["kept, before 2.1", "one for each pid", "read-only", "one for each request"],
)
def test_a_database_that_a_fork_can_use_is_no_obstacle(serve, runtime, database, writes):
    server = start(serve, runtime, APP % database, WRITES=writes)
    assert use_through_generations(server)


@pytest.mark.parametrize("writes", [False, True])
def test_one_that_the_gem_would_close_is_an_obstacle(serve, writes):
    server = start(serve, DEBIAN_14, APP % KEPT, {"workers": 1}, WRITES=writes)
    for _ in range(3):
        call(server, "/ask?word")
    assert "closes in a fork" in refused_findings(server)
    assert call(server, "/ask?word")[1] == "word"
