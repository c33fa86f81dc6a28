"""Celery's producer and Redis result backend, with a real Celery worker."""

import signal
import sys

import pytest

from python_libraries.library_app import ask, assert_clean, refork_under_load, start
from support import Daemon, Redis
from support.steps import promote

TASKS = """
import os, time
from celery import Celery

celery = Celery("tasks", broker=os.environ["REDIS"], backend=os.environ["REDIS"])

@celery.task(name="echo")
def echo(token, gate="/"):
    while not os.path.exists(gate):
        time.sleep(0.01)
    celery.backend.client.incr("runs")
    return token
"""


@pytest.fixture(scope="module")
def queue(tmp_path_factory):
    directory = tmp_path_factory.mktemp("celery")
    (directory / "tasks.py").write_text(TASKS)
    command = [sys.executable, "-m", "celery", "-A", "tasks", "worker", "--pool=solo"]
    alone = ["--without-gossip", "--without-mingle", "--without-heartbeat", "--hostname=test"]
    with (
        Redis() as redis,
        Daemon(command + alone, directory / "output.log", {"REDIS": redis.url}, signal.SIGKILL),
    ):
        yield redis


@pytest.mark.parametrize("threads", [1, 3])
def test_each_request_gets_the_result_of_its_own_task(queue, threads):
    source = """
        from tasks import echo

        def handle(token):
            return echo.delay(token).get(timeout=60)
    """
    queue.query("del", "runs")
    with start(source, {"threads": threads}, files={"tasks.py": TASKS}, REDIS=queue.url) as server:
        requests = refork_under_load(server)
    assert int(queue.query("get", "runs")) == requests


def test_a_later_generation_can_wait_for_a_result_that_is_still_to_come(queue, tmp_path):
    source = """
        import threading
        from pathlib import Path
        from celery import group
        from tasks import echo

        kept = []

        def handle(token):
            gate = os.environ["GATE"]
            if token == "send":
                echo.delay("forgotten")
                return kept.append(group(echo.s(each, gate) for each in "ab").delay())
            threading.Timer(0.5, Path(gate).touch).start()
            return kept[0].get(timeout=30)
    """
    env = {"REDIS": queue.url, "GATE": str(tmp_path / "gate")}
    with start(source, {"workers": 1}, files={"tasks.py": TASKS}, **env) as server:
        ask(server, "send")
        promote(server)
        assert_clean(server)
        assert ask(server, "get") == "['a', 'b']"
