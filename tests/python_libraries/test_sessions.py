"""No adapter closes a connection whose session a request has changed."""

import pytest

from python_libraries.library_app import refuse_promotion
from support import runtimes
from support.python_apps import probe, run
from support.sessions import PASSING
from support.steps import promote

# Each defines `query(sql)`, and sets something up at each connect.
SQLALCHEMY = """
def query(sql):
    global engine
    import sqlalchemy
    if "engine" not in globals():
        engine = sqlalchemy.create_engine(URL.replace("postgresql:", "postgresql+psycopg2:"))
        setting = "PRAGMA foreign_keys = ON" if "sqlite" in URL else "SET work_mem = '9MB'"
        sqlalchemy.event.listen(engine, "connect", lambda raw, _: raw.cursor().execute(setting))
    with engine.begin() as connection:
        result = connection.exec_driver_sql(sql)
        return result.scalar() if result.returns_rows else None
"""
DJANGO = """
import django, urllib.parse
from django.conf import settings
database = {"ENGINE": "django.db.backends.sqlite3", "NAME": URL}
if URL.startswith("postgres"):
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", "USER": "postgres"}
    database |= {"HOST": "127.0.0.1", "PORT": urllib.parse.urlsplit(URL).port}
settings.configure(DATABASES={"default": database | {"CONN_MAX_AGE": None}})
django.setup()
from django.db import connection
from django.db.backends.signals import connection_created
def set_up(connection, **_):
    if connection.vendor == "postgresql":
        connection.cursor().execute("SET work_mem = '9MB'")
connection_created.connect(set_up)
def query(sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0] if cursor.description else None
"""
PSYCOPG_POOL = """
from psycopg_pool import ConnectionPool
pool = ConnectionPool(
    URL, min_size=1, max_size=1, kwargs={"autocommit": True}, open=True,
    configure=lambda connection: connection.execute("SET work_mem = '9MB'"),
)
def query(sql):
    with pool.connection() as connection:
        cursor = connection.execute(sql)
        return cursor.fetchone()[0] if cursor.description else None
"""
# What changes a session, what then shows 7 or 1, and what undoes it.
CHANGES = [
    ("CREATE TEMP TABLE ranks AS SELECT 7", "SELECT * FROM ranks", "DROP TABLE ranks"),
    ("/* tenant */ SET app.shop = '7'", "SELECT current_setting('app.shop')", "RESET app.shop"),
    (
        "SELECT pg_advisory_lock_shared(7)",
        "SELECT objid FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()",
        "SELECT pg_advisory_unlock_shared(7)",
    ),
]


def query(server, sql):
    return run(server, f"result = query({sql!r})")


@pytest.mark.parametrize(
    "library", [SQLALCHEMY, DJANGO, PSYCOPG_POOL], ids=["sqlalchemy", "django", "psycopg_pool"]
)
def test_a_changed_session_is_kept_until_the_change_is_undone(postgres, library):
    with probe(boot=f"URL = {postgres.url!r}\n{library}") as server:
        for change, _, _ in CHANGES:
            query(server, change)
        refuse_promotion(server)
        findings = server.status()["findings"]
        assert [(each["kind"], each["route"]) for each in findings] == [("library", "POST /")]
        for _, show, undo in CHANGES:
            assert int(query(server, show)) == 7
            refuse_promotion(server)
            query(server, undo)
        query(server, PASSING)
        promote(server)
        assert query(server, "SELECT 7") == 7


def test_a_worker_with_a_lock_in_a_database_keeps_its_place(postgres):
    with probe({"workers": 2}, boot=f"URL = {postgres.url!r}\n{SQLALCHEMY}") as server:
        pid = run(server, "import os; query('SELECT pg_advisory_lock(8)'); result = os.getpid()")
        server.wait_until(lambda _: server.command("promote", check=False).returncode == 0)
        assert [each["pid"] for each in server.status()["workers"] if each["pinned_by"]] == [pid]
        assert postgres.query("SELECT pg_try_advisory_lock(8)") == "f"


def test_djangos_session_outlasts_the_threads_that_a_promotion_ends(postgres):
    with probe({"threads": 2}, boot=f"URL = {postgres.url!r}\n{DJANGO}") as server:
        query(server, CHANGES[0][0])
        refuse_promotion(server)
        assert query(server, CHANGES[0][1]) == 7


@pytest.mark.parametrize(
    ("library", "url"),
    [
        (SQLALCHEMY, "sqlite:///file:shop?vfs=memdb&uri=true"),
        (DJANGO, "file::memory:?cache=shared"),
    ],
    ids=["sqlalchemy", "django"],
)
def test_an_in_memory_database_keeps_its_tables_however_it_is_spelt(library, url):
    with probe(boot=f"URL = {url!r}\n{library}") as server:
        query(server, "CREATE TABLE kept AS SELECT 7")
        promote(server)
        assert query(server, "SELECT * FROM kept") == 7


def test_asyncpgs_pool_keeps_a_temporary_table(serve, postgres):
    source = f"""
import asyncpg, fastapi
app = fastapi.FastAPI()
pool = asyncpg.create_pool({postgres.url!r}, min_size=1, max_size=1)
@app.post("/")
async def query(request: fastapi.Request):
    return await (await pool).fetchval((await request.body()).decode())
"""
    server = serve(None, {"workers": 1}, runtime=runtimes.PYTHON, files={"main.py": source})
    change, show, undo = (sql.encode() for sql in CHANGES[0])
    server.post("/", change)
    assert "ranks" in refuse_promotion(server)
    assert server.post("/", show).json() == 7
    server.post("/", undo)
    # The pool takes this back when the request is through.
    server.post("/", b"SET work_mem = '9MB'")
    promote(server)


def test_a_redis_client_stays_in_the_database_that_a_request_selected(redis):
    with probe(boot=f"import redis; client = redis.Redis(port={redis.port})") as server:
        run(server, "client.select(3)")
        refuse_promotion(server)
        assert run(server, "result = client.client_info()['db']") == 3


@pytest.mark.parametrize(
    ("library", "cursor"),
    [(SQLALCHEMY, "engine.raw_connection().cursor()"), (DJANGO, "connection.connection.cursor()")],
    ids=["sqlalchemy", "django"],
)
def test_a_session_that_the_app_has_reached_through_the_driver_is_kept(postgres, library, cursor):
    raw = f"def raw(sql):\n    {cursor}.execute(sql + '; COMMIT')"
    with probe(boot=f"URL = {postgres.url!r}\n{library}\n{raw}") as server:
        query(server, "SELECT 1")
        run(server, f"raw({CHANGES[0][0]!r})")
        assert "driver" in refuse_promotion(server)
        assert query(server, CHANGES[0][1]) == 7


def test_a_session_that_has_run_a_procedure_is_kept(postgres):
    with probe(boot=f"URL = {postgres.url!r}\n{DJANGO}") as server:
        query(server, f"DO $$ BEGIN EXECUTE '{CHANGES[0][0]}'; END $$")
        assert "procedure" in refuse_promotion(server)
        assert query(server, CHANGES[0][1]) == 7
