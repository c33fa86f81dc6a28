"""Real PostgreSQL and Redis connections across generations."""

import socket
from contextlib import suppress

import pytest

from support import Load
from support.python_apps import findings, probe, run, start

LIBRARIES = [
    *("django", "django-pool", "django-cache", "sqlalchemy"),
    *("redis", "redis-blocking", "redis-single"),
]


def ask_a_library(client, number):
    library, token = LIBRARIES[number % len(LIBRARIES)], f"token-{number}"
    response = client.get(f"/{library}/{token}")
    assert (response.status, response.text) == (200, token), library


def ask_psycopg(client, number):
    assert client.get(f"/{number}").text == f"/{number}"


@pytest.mark.parametrize(("threads", "generations"), [(1, 20), (3, 4)])
def test_generations_roll_under_load_with_no_hooks(postgres, redis, threads, generations):
    config = {
        "workers": 2,
        "threads": threads,
        "env": {"POSTGRES": postgres.url, "REDIS": redis.url},
    }
    with start("databases", config) as server:
        with Load(server.address, ask_a_library, pause=0.05) as load:
            for _ in range(generations):
                load.wait_for(2 * len(LIBRARIES))
                server.command("promote")
            load.wait_for(4 * len(LIBRARIES))
        status = server.status()
        assert (status["generation"], status["findings"], server.events("app")) == (
            generations,
            [],
            [],
        )


def test_a_bare_connection_refuses_the_promotion_until_a_hook_closes_it(postgres):
    config = {"workers": 2, "env": {"POSTGRES": postgres.url}}
    with start("bare_psycopg", config) as server, Load(server.address, ask_psycopg) as load:
        server.wait_until(lambda status: all(worker["requests"] for worker in status["workers"]))
        refusal = server.command("promote", check=False)
        assert refusal.returncode != 0
        assert f"127.0.0.1:{postgres.port}" in refusal.stderr
        (finding,) = findings(server, "connection")
        assert "before_fork" in finding["fix"]
        load.wait_for(50)
        assert server.status()["generation"] == 0

        (server.directory / "hooks.py").write_text(
            "def before_fork(server):\n    import bare_psycopg\n    bare_psycopg.disconnect()\n"
        )
        server.configure({"hooks": "hooks.py"})
        server.command("reload")
        for _ in range(3):
            load.wait_for(50)
            server.command("promote")
        load.wait_for(50)
        assert server.status()["generation"] == 3


def test_kept_alive_http_connections_are_closed_and_reopen():
    with probe() as upstream, probe(boot="import urllib3; http = urllib3.PoolManager()") as server:
        fetch = f"result = http.request('POST', '{upstream.url}', retries=False).status"
        assert run(server, fetch) == 200
        server.command("promote")
        assert run(server, fetch) == 200


def test_the_standard_librarys_clients_are_closed_and_reopen():
    with probe() as upstream, socket.create_server(("127.0.0.1", 0)) as collector:
        boot = f"""
            import http.client, logging.handlers, socket
            link = http.client.HTTPConnection({upstream.address!r})
            address = {collector.getsockname()!r}
            logging.root.addHandler(logging.handlers.SocketHandler(*address))
            syslog = logging.handlers.SysLogHandler(address, socktype=socket.SOCK_STREAM)
            logging.root.addHandler(syslog)
        """
        use = "global reply; logging.error('heard'); link.request('POST', '/')\n"
        use += "reply = link.getresponse()"
        with probe(boot=boot) as server:
            assert run(server, f"{use}; result = reply.status") == 200
            # Its body has not been read.
            assert server.command("promote", check=False).returncode != 0
            assert run(server, "result = reply.read().decode()") == "null"
            server.command("promote")
            assert run(server, f"{use}; result = reply.status") == 200
        collector.setblocking(False)
        heard = b""
        with suppress(BlockingIOError):
            while True:
                with collector.accept()[0] as connection:
                    heard += connection.recv(65536)
        assert heard.count(b"heard") == 4


def test_an_in_memory_database_survives_a_promotion():
    boot = """
        import sqlalchemy
        engine = sqlalchemy.create_engine("sqlite://")
        with engine.begin() as connection:
            connection.exec_driver_sql("CREATE TABLE kept AS SELECT 42")
    """
    with probe(boot=boot) as server:
        server.command("promote")
        query = "result = engine.connect().exec_driver_sql('SELECT * FROM kept').scalar()"
        assert run(server, query) == 42


def test_a_redis_subscriber_is_left_alone_and_refuses_the_promotion(redis):
    with probe(boot=f"import redis; client = redis.Redis(port={redis.port})") as server:
        run(server, "global news; news = client.pubsub(); news.subscribe('news')")
        assert server.command("promote", check=False).returncode != 0
        assert redis.query("publish", "news", "hello") == "1"


def test_an_adapter_that_fails_says_so_once_and_the_general_rules_judge(redis):
    boot = f"import redis; client = redis.Redis(port={redis.port})"
    with probe(boot=boot) as server:
        run(server, "client.ping(); client.connection_pool.disconnect = None")
        for _ in range(2):
            assert str(redis.port) in server.command("promote", check=False).stderr
        [said] = server.events("app")
        assert "the adapter for redis" in str(said)
