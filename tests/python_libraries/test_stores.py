"""Clients of real memcached, MongoDB and PostgreSQL servers."""

import pymongo
import pytest

from python_libraries.library_app import (
    ask,
    assert_clean,
    assert_clean_but_for_the_boot,
    refork_under_load,
    refuse_promotion,
    start,
)
from support import PATIENCE, wait_until
from support.mocks.memcached import Memcached
from support.steps import promote

# By whether the app connects while it boots.
CHECKS = {False: assert_clean, True: assert_clean_but_for_the_boot}
POOL = """
    from functools import cache
    from psycopg_pool import ConnectionPool

    @cache
    def pool():
        options = {"application_name": os.environ["NAME"]}
        return ConnectionPool(os.environ["POSTGRES"], min_size=2, kwargs=options, open=True)

    if "AT_BOOT" in os.environ:
        pool().wait()
    kept = []

    def handle(token):
        if token == "keep":
            kept.append(pool().getconn())
        if kept:
            return kept[0].execute("SELECT %s", [token]).fetchone()[0]
        with pool().connection() as connection:
            return connection.execute("SELECT %s", [token]).fetchone()[0]
"""


@pytest.mark.parametrize(
    ("client", "threads", "at_boot"),
    [
        ("Client(address)", 1, False),
        ("PooledClient(address)", 3, False),
        ("HashClient([address])", 1, True),
    ],
)
def test_pymemcache(client, threads, at_boot):
    source = f"""
        from pymemcache import Client, HashClient, PooledClient

        address = os.environ["MEMCACHED"]
        cache = {client}
        if {at_boot}:
            cache.get("anything")

        def handle(token):
            cache.set(token, token, noreply=False)
            return cache.get(token).decode()
    """
    with Memcached() as memcached:
        with start(source, {"threads": threads}, MEMCACHED=memcached.address) as server:
            requests = refork_under_load(server, check=CHECKS[at_boot])
        assert int(memcached.stats()["cmd_set"]) == requests


@pytest.mark.parametrize(("threads", "at_boot"), [(1, True), (3, False)])
def test_pymongo(mongodb, threads, at_boot):
    source = f"""
        import pymongo

        tokens = pymongo.MongoClient(os.environ["MONGODB"], connect={at_boot}).test.tokens

        def handle(token):
            return tokens.find_one(tokens.insert_one(dict(token=token)).inserted_id)["token"]
    """
    with (
        pymongo.MongoClient(mongodb.url, serverSelectionTimeoutMS=PATIENCE * 1000) as client,
        start(source, {"threads": threads}, MONGODB=mongodb.url) as server,
    ):
        client.test.tokens.drop()
        requests = refork_under_load(server, check=CHECKS[at_boot])
        assert requests == client.test.tokens.count_documents({})


@pytest.mark.parametrize(("threads", "env"), [(1, {}), (3, {"AT_BOOT": "1"})], ids=["lazy", "boot"])
def test_psycopg_pool(postgres, threads, env):
    name = f"pool-{threads}"
    with start(POOL, {"threads": threads}, POSTGRES=postgres.url, NAME=name, **env) as server:
        refork_under_load(server)
        # Two for each worker, and none for the mold.
        sessions = f"SELECT count(*) FROM pg_stat_activity WHERE application_name = '{name}'"
        wait_until(lambda: postgres.query(sessions) == "4", "the workers' connections alone")


def test_a_connection_taken_from_a_psycopg_pool_is_left_alone(postgres):
    with start(POOL, {"workers": 1}, POSTGRES=postgres.url, NAME="kept") as server:
        ask(server, "one")
        promote(server)
        ask(server, "keep")
        assert str(postgres.port) in refuse_promotion(server)
        assert ask(server, "two") == "two"
