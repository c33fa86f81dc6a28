"""Open SQLite databases. One in WAL mode stays locked and mapped."""

from pathlib import Path

import pytest

from python_libraries.library_app import (
    ask,
    assert_clean,
    refork_under_load,
    refuse_promotion,
    start,
)
from support import wait_until
from support.processes import is_alive
from support.steps import promote

DIRECT = """
    import sqlite3

    def connect():
        database = sqlite3.connect("shop.db", 20, isolation_level=None, check_same_thread=False)
        database.row_factory = lambda _, row: row[0]
        database.execute("PRAGMA journal_mode = WAL")
        return database

    first = connect()
    first.execute("CREATE TABLE hits (id INTEGER PRIMARY KEY)")
    first.close()
    databases = {}

    def database():
        if %(key)s not in databases:
            databases[%(key)s] = connect()
        return databases[%(key)s]

    def handle(token):
        if token == "begin":
            database().execute("BEGIN")
        elif token == "other":
            databases["other"] = connect()
        database().execute("INSERT INTO hits DEFAULT VALUES")
        return f"{database().execute('SELECT count(*) FROM hits').fetchone()} {os.getpid()}"
"""
BY_PID = DIRECT % {"key": "os.getpid()"}
KEPT = """
    import functools, sqlite3, time

    @functools.cache
    def database(name):
        database = sqlite3.connect(name, 20, isolation_level=None)
        database.execute("CREATE TABLE IF NOT EXISTS hits (id INTEGER PRIMARY KEY)")
        return database

    database.__wrapped__("shop.db").close()
    time.sleep(0.1)  # So that the file is plainly older than the workers.
    cursors = []

    def handle(token):
        shop = database("own.db" if token == "own" else "shop.db")
        if token == "hits":
            return shop.execute("SELECT count(*) FROM hits").fetchall()[0][0]
        shop.execute("INSERT INTO hits DEFAULT VALUES")
        if token == "read":
            cursors.append(shop.execute("SELECT * FROM hits"))
        return token
"""
CACHE = """
    import diskcache, functools

    cache = functools.cache(lambda: diskcache.%s("cache"))
    if %s:
        cache()

    def handle(token):
        if token == "hits":
            return cache()["hits"]
        cache().incr("hits", retry=True)
        return token
"""


def test_a_database_that_each_process_opens_for_itself_is_no_obstacle():
    with start(BY_PID, {"workers": 1}) as server:
        counts = []
        for _ in range(2):
            counts += [ask(server, "hit").split()[0] for _ in range(5)]
            promote(server)
        last, pid = ask(server, "hit").split()
        assert [*counts, last] == [str(count) for count in range(1, 12)]
        assert_clean(server)
        # With its parent's connection still open, SQLite would take no lock of its own.
        inode = (server.directory / "shop.db-shm").stat().st_ino
        locks = Path("/proc/locks").read_text().splitlines()
        assert any(f" {pid} " in lock and f":{inode} " in lock for lock in locks)


@pytest.mark.parametrize(
    ("source", "token"),
    [(DIRECT % {"key": "'shop'"}, "hit"), (BY_PID, "begin"), (BY_PID, "other")],
    ids=["kept across forks", "in a transaction", "beside one that is kept"],
)
def test_a_database_that_a_fork_cannot_close_is_an_obstacle(source, token):
    with start(source, {"workers": 1}) as server:
        for each in ("hit", "hit", token):
            ask(server, each)
        assert "shop.db" in refuse_promotion(server)


def test_an_idle_connection_that_holds_no_lock_is_carried():
    with start(KEPT) as server:
        requests = refork_under_load(server)
        assert ask(server, "hits") == str(requests)


@pytest.mark.parametrize(("token", "kind"), [("read", "lock"), ("own", "file")])
def test_it_is_an_obstacle_halfway_through_a_read_or_if_the_worker_made_the_file(token, kind):
    with start(KEPT, {"workers": 1}) as server:
        for _ in range(3):
            ask(server, token)
        # A write in the clock tick of a file's making is not seen as a later one.
        written = server.directory / ("own.db" if token == "own" else "shop.db")
        first = written.stat().st_mtime
        wait_until(
            lambda: ask(server, token) and written.stat().st_mtime > first + 0.05, "a later write"
        )
        assert f"'kind': '{kind}'" in refuse_promotion(server)


@pytest.mark.parametrize(
    ("kind", "threads", "at_boot"),
    [("Cache", 1, False), ("Cache", 3, True), ("FanoutCache", 1, True)],
)
def test_diskcache(kind, threads, at_boot):
    with start(CACHE % (kind, at_boot), {"threads": threads}) as server:
        root = server.events("mold_ready")[0]["pid"]
        requests = refork_under_load(server)
        assert ask(server, "hits") == str(requests)
        wait_until(lambda: not is_alive(root), "the root to leave")
