"""Serves tests/apps/fork_safety/homemade.py, and sends it a mix of routes."""

import os
from concurrent.futures import ThreadPoolExecutor

from support import APPS, Load, Server, runtimes
from support.server import merge

SOURCE = (APPS / "fork_safety" / "homemade.py").read_text()


def homemade(config=None, *, boot="", **options):
    """With the default schedule, unless `config` has another."""
    config = merge({"refork": {"after": "auto"}}, config or {})
    files = {"homemade.py": SOURCE + boot}
    return Server("homemade:application", config, runtime=runtimes.PYTHON, files=files, **options)


def mix(server, *paths, **options):
    """Each of `paths` is a tenth of the requests. An answer that is another request's fails."""
    turns = [*paths, *["/"] * (10 - len(paths))]

    def ask_in_turn(client, number):
        response = client.get(f"{turns[number % 10]}?{number}")
        assert (response.status, response.body) == (200, str(number).encode()), response

    return Load(server.address, ask_in_turn, **options)


def ask(server, *paths, busy=0):
    """One worker serves these, while `busy` others run a request."""
    for path in paths:
        server.wait_until(lambda it: sum(each["running"] for each in it["workers"]) == busy)
        assert server.get(path).status == 200


def ask_the_other_worker(server, times):
    """The worker that was used last gets one request, and the next one the rest."""
    os.mkfifo(gate := server.directory / "gate")
    with ThreadPoolExecutor() as pool:
        held = pool.submit(ask, server, "/gate")
        with gate.open("wb"):
            ask(server, *["/"] * times, busy=1)
        held.result()
    gate.unlink()


def kept_routes(status):
    return status["pools"][0]["kept_routes"]


def wait_for_clean_run(load, requests=200):
    """Returns once that many requests in a row have been answered rightly."""
    for _ in range(30):
        failures = len(load.failures)
        load.wait_for(requests)
        if len(load.failures) == failures:
            return
    raise AssertionError(f"requests go on failing: {load.failures[-1]}")
