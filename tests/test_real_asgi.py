"""Real ASGI apps, with no hooks, through 20 generations under load."""

import contextlib
import sqlite3
from collections import Counter

import pytest
from websockets.sync.client import connect

from support import APPS, PATIENCE, Load, runtimes, wait_until
from support.real_apps import depot
from support.real_apps.site import Site
from support.steps import has_reached

GENERATIONS = 20
GUESTS = 3
CONFIG = {"workers": 3, "refork": {"after": [20] * GENERATIONS + ["stop"], "probation": "500ms"}}

pytestmark = pytest.mark.timeout(900)


def roll(server, journey, clients=4):
    """Returns the numbers of the journeys."""
    with Load(server.address, journey, clients=clients, pause=0.03, seconds=800) as load:
        server.wait_until(lambda it: load.failures or has_reached(it, GENERATIONS), timeout=700)
        load.wait_for(2 * clients)
    for event in ("app", "undone", "healing", "request_timeout", "streams_cut"):
        assert server.events(event) == []
    return list(load.results)


def stop(server):
    server.command("stop")
    assert server.wait_for_exit() == 0
    assert {exit["status"] for exit in server.events("worker_exit")} == {"status 0"}


def test_fastapi_on_postgresql_and_redis(tmp_path):
    depot.install(site := depot.site(tmp_path / "depot"))
    with contextlib.ExitStack() as exits:
        stack = depot.Depot(site, exits)
        server = exits.enter_context(stack.site.serve(CONFIG))
        journeys = len(roll(server, stack.journey))
        stop(server)
        assert stack.rows() == dict.fromkeys(stack.WRITES, journeys)
        assert stack.telemetry() == {"calls to the carrier": 2 * journeys}


def test_django_with_channels(postgres, redis):
    postgres.query("create table chat_line (id serial primary key, text text)")
    env = {"DATABASE_PORT": str(postgres.port), "REDIS_URL": redis.url}
    site = Site(APPS / "chat", "chat:application", runtimes.PYTHON, env)
    said = []

    def enter():
        url = f"ws://{server.address}/room"
        return connect(url, proxy=None, open_timeout=PATIENCE, max_queue=None)

    def hear(websocket, texts):
        assert Counter(websocket.recv(PATIENCE) for _ in texts) == Counter(texts)

    def meeting(client, number):
        """Nobody leaves while others speak: under any server, channels_redis can lose the
        message that it is fetching for a whole process when one of its consumers ends."""
        texts = [f"{number}-{each}" for each in range(2 * GUESTS)]
        with contextlib.ExitStack() as room:
            guests = [room.enter_context(enter()) for _ in range(GUESTS)]
            for guest, spoken, posted in zip(guests, texts[::2], texts[1::2], strict=True):
                guest.send(spoken)
                assert client.post(f"/say/{posted}").text == posted
            for websocket in (*guests, listener):
                hear(websocket, texts)
        said.extend(texts)
        wait_until(lambda: int(client.get("/left").text) == GUESTS * (number + 1), "all to leave")

    def browse(client, number):
        assert client.get(f"/history/{number}").text == "0"

    with site.serve(CONFIG) as server, enter() as listener:
        with Load(server.address, meeting, clients=1, seconds=800) as meetings:
            roll(server, browse, clients=2)
            meetings.wait_for(2)
        assert len(meetings.results) > GENERATIONS
        stop(server)
    assert int(postgres.query("select count(*) from chat_line")) == len(said)


def test_datasette(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "town.db")) as database, database:
        database.execute("create table streets (id integer primary key, name text)")
        database.executemany(
            "insert into streets values (?, ?)", [(n, f"Street {n}") for n in range(500)]
        )
    (tmp_path / "asgi.py").write_text(
        'from datasette.app import Datasette\napp = Datasette(["town.db"]).app()'
    )

    def journey(client, number):
        street = number % 500
        assert f"Street {street}<" in client.get(f"/town/streets/{street}").text
        assert client.get(f"/town.json?sql=select+:n&n={number}").json()["rows"] == [[str(number)]]
        assert client.get("/town/streets.csv?_stream=on&id__lt=30").text.count("\n") == 31
        assert "streets" in client.get("/").text

    with Site(tmp_path, "asgi", runtimes.PYTHON).serve(CONFIG) as server:
        roll(server, journey)
        assert server.status()["findings"] == []
        stop(server)
