"""asyncio's clients, on real servers and with no hooks, in workers that share one mold."""

import pytest

from support import CACHE, Load, runtimes
from support.mocks.http import Echo
from support.python_apps import run

# For each: how it is made, how it is asked to repeat `word`, and how it is closed.
CLIENTS = {
    "asyncpg": (
        "import_module('asyncpg').create_pool(POSTGRES, min_size=2, max_size=3)",
        "await (await client).fetchval('select $1::text', word)",
        "await client.close()",
    ),
    "sqlalchemy": (
        "create_async_engine(POSTGRES.replace(':', '+asyncpg:', 1))",
        "await through(client.connect(), lambda it: it.scalar(select(literal(word))))",
        "await client.dispose()",
    ),
    "redis": (
        "import_module('redis.asyncio').from_url(REDIS, decode_responses=True)",
        "await client.echo(word)",
        "await client.aclose()",
    ),
    "redis, one connection": (
        "import_module('redis.asyncio').from_url(REDIS, single_connection_client=True)",
        "(await client.echo(word)).decode()",
        "await client.aclose()",
    ),
    "httpx": (
        "import_module('httpx').AsyncClient(trust_env=False)",
        "(await client.post(ECHO, content=word)).json()['body']",
        "await client.aclose()",
    ),
    "aiohttp": (
        "import_module('aiohttp').ClientSession()",
        "(await through(client.post(ECHO, data=word), lambda it: it.json()))['body']",
        "await client.close()",
    ),
    "threads": (
        "import_module('redis').from_url(REDIS, decode_responses=True)",
        "await import_module('anyio').to_thread.run_sync(client.echo, word)",
        "client.close()",
    ),
}
PSYCOPG = (
    "import_module('psycopg_pool').AsyncConnectionPool(POSTGRES, min_size=2, open=False)",
    "await through(client.connection(), lambda it: first(it.execute('select %s', [word])))",
    "await client.close()",
)
BOOT = """
from importlib import import_module
from sqlalchemy import literal, select
from sqlalchemy.ext.asyncio import create_async_engine

async def through(manager, use):
    async with manager as entered:
        return await use(entered)

async def first(executing):
    return (await (await executing).fetchone())[0]

async def ask(word):
    return {ask}

async def repeat(scope, receive, send):
    answer = await ask(scope["query_string"].decode())
    await send({{"type": "http.response.start", "status": 200}})
    await send({{"type": "http.response.body", "body": answer.encode()}})
"""


@pytest.fixture
def roll_under_load(probe, postgres, redis):
    def roll(client, place, runtime, opening="", **config):
        make, ask, close = client
        # By name, so that the resolver's threads take part.
        urls = {"POSTGRES": postgres.url, "REDIS": redis.url, "ECHO": echo.url}
        boot = BOOT.format(ask=ask) + "".join(
            f"{name} = {url.replace('127.0.0.1', 'localhost')!r}\n" for name, url in urls.items()
        )
        sources = {"boot": boot, "startup": "", "shutdown": close}
        sources[place] += f"client = {make}\n"
        sources["startup"] += f"{opening}\nassert await ask('first') == 'first'"
        server = probe({"workers": 2, **config}, runtime=runtime, **sources)
        with Load(server.address, lambda it, number: it.get(f"/repeat?{number}")) as load:
            for _ in range(3):
                load.wait_for(30)
                server.command("promote")
            load.wait_for(30)
        assert all(answer.text == str(number) for number, answer in load.results.items())
        assert server.status()["findings"] == []
        server.command("stop")
        assert (server.wait_for_exit(), server.events("app")) == (0, [])
        assert "Warning" not in server.output()

    with Echo() as echo:
        yield roll


@pytest.mark.parametrize("place", ["boot", "startup"])
@pytest.mark.parametrize("name", CLIENTS)
def test_a_client_works_in_every_generation(roll_under_load, name, place):
    roll_under_load(
        CLIENTS[name], place, runtimes.PYTHON_UVLOOP if place == "boot" else runtimes.PYTHON
    )


@pytest.mark.parametrize("name", CLIENTS)
def test_a_client_works_on_the_standard_loop_too(roll_under_load, name):
    roll_under_load(CLIENTS[name], "boot", runtimes.PYTHON, asgi={"uvloop": "off"})


def test_the_threads_of_an_older_anyio_end_before_the_fork(roll_under_load):
    older = {"PYTHONPATH": str(CACHE / "pylib/anyio-4.16")}
    check = "assert import_module('importlib.metadata').version('anyio') == '4.16.0'"
    roll_under_load(CLIENTS["threads"], "boot", runtimes.PYTHON, check, env=older)


def test_psycopgs_pool_carries_its_tasks_over(roll_under_load):
    roll_under_load(PSYCOPG, "startup", runtimes.PYTHON, "await client.open()")


def test_each_fork_has_its_own_name_in_a_channel_layer(probe, redis):
    server = probe(runtime=runtimes.PYTHON)
    make = f"import channels_redis.core as core; layer = core.RedisChannelLayer([{redis.url!r}])"
    names = {run(server, f"{make}; result = layer.client_prefix")}
    server.command("promote")
    for _ in range(2):
        names.add(run(server, "result = layer.client_prefix"))
        server.command("kill", 0)
    assert len(names) == 3
