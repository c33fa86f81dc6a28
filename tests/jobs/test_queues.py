"""The real Sidekiq, Celery and RQ, in forks of the mold."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field

import pytest

from jobs.job_steps import lines, pids, running
from support import CACHE, Redis, Runtime, runtimes, wait_until
from support.steps import promote, stop

JOBS = 1000

SIDEKIQ_APP = """
raise "broken" if File.exist?("broken")
File.write("boots", "boot\\n", mode: "a")
require "sidekiq"

note = -> { File.write("servers", "#{$$}\\n", mode: "a") }
Sidekiq.configure_server { |config| config.on(:startup, &note) }
Sidekiq.configure_client { $is_client = true }

class Count
  include Sidekiq::Job

  def perform(number)
    Sidekiq.redis { |redis| redis.hincrby("started", number, 1) }
    sleep 0.02
    File.write("held", "#{$$}\\n", mode: "a") if File.exist?("hold")
    sleep 0.01 while File.exist?("hold")
    Sidekiq.redis { |redis| redis.hincrby("done", number, 1) }
  end
end
"""
RACKUP = """
require_relative "app"
run(lambda do |env|
  first, last = env["QUERY_STRING"].split("-").map(&:to_i)
  (first...last).each { |number| Count.perform_async(number.to_s) }
  [200, {}, [(Sidekiq.server? || !$is_client ? "server" : "client")]]
end)
"""
WSGI_APP = """
import os, time
from redis import Redis

assert not os.path.exists("broken")
with open("boots", "a") as boots:
    boots.write("boot\\n")
redis = Redis.from_url(os.environ["REDIS_URL"])

def count(number):
    redis.hincrby("started", number)
    time.sleep(0.005)
    if os.path.exists("hold"):
        with open("held", "a") as held:
            held.write(f"{os.getpid()}\\n")
    while os.path.exists("hold"):
        time.sleep(0.01)
    redis.hincrby("done", number)

def application(environ, start_response):
    for number in range(*map(int, environ["QUERY_STRING"].split("-"))):
        enqueue(number)
    start_response("200 OK", [])
    return [b"client"]
"""
CELERY = """
from celery import Celery
celery = Celery("app", broker=os.environ["REDIS_URL"])
enqueue = celery.task(count).delay
"""
RQ = """
from rq import Queue
def enqueue(number):
    Queue(connection=redis).enqueue(count, number)
"""


@dataclass(frozen=True)
class Queue:
    name: str
    runtime: Runtime = field(repr=False)
    app: str
    run: str
    files: dict = field(repr=False)

    def __str__(self):
        return self.name


def sidekiq(name, runtime):
    files = {"app.rb": SIDEKIQ_APP, "config.ru": RACKUP}
    return Queue(name, runtime, "config.ru", "sidekiq -r ./app.rb -c 3", files)


def python(name, run, code):
    return Queue(name, runtimes.PYTHON, "app:application", run, {"app.py": WSGI_APP + code})


QUEUES = (
    sidekiq("sidekiq-6", runtimes.RUBY),
    sidekiq("sidekiq-7", Runtime("rails-7.2", CACHE / "rails-7.2/ruby")),
    # Celery's prefork pool now and then hangs after TERM, with no server around it too.
    python("celery", "celery -A app worker --pool solo --without-mingle", CELERY),
    python("rq", "rq worker --url $REDIS_URL --worker-class rq.SimpleWorker", RQ),
)


def stopping(status):
    return {job["pid"] for job in status["jobs"] if job["state"] == "stopping"}


@pytest.mark.parametrize("queue", QUEUES, ids=str)
def test_each_job_runs_once_through_reforks_reloads_and_a_stop(serve, queue):
    with Redis() as redis:
        config = {"jobs": {"work": {"run": queue.run, "count": 2}}, "env": {"REDIS_URL": redis.url}}
        batches = iter(range(0, JOBS, JOBS // 5))

        def start():
            return serve(queue.app, config, runtime=queue.runtime, files=queue.files)

        def add_a_batch():
            first = next(batches)
            assert server.get(f"/?{first}-{first + JOBS // 5}").text == "client"
            return first

        def be_in_a_batch():
            first = add_a_batch()
            wait_until(lambda: redis.query("hget", "started", str(first)), "the batch to begin")

        def end_in_mid_job(command):
            # RQ drops a job that it has just fetched if TERM comes before it has begun it.
            old, hold = set(pids(server, 2)), server.directory / "hold"
            hold.touch()
            add_a_batch()
            wait_until(lambda: old <= set(map(int, lines(server, "held"))), "each to be in a job")
            with ThreadPoolExecutor() as background:
                done = background.submit(server.command, command)
                try:
                    server.wait_until(lambda status: old <= stopping(status), "each to get TERM")
                finally:
                    hold.unlink()
                done.result()

        server = start()
        first = pids(server, 2)
        assert all(job["forked"] for job in running(server, 2)), server.events("job_apart")
        for _ in range(2):
            be_in_a_batch()
            promote(server)
        assert (server.directory / "boots").read_text() == "boot\n"

        (server.directory / "broken").touch()
        be_in_a_batch()
        assert server.command("reload", check=False).returncode != 0
        assert pids(server, 2) == first

        (server.directory / "broken").unlink()
        end_in_mid_job("reload")
        wait_until(lambda: not set(pids(server, 2)) & set(first), "new job processes")

        end_in_mid_job("stop")
        assert server.wait_for_exit() == 0
        assert redis.query("hlen", "started") == redis.query("hlen", "done")
        assert [each["reason"] for each in server.events("job_exit")] == (
            ["roll"] * 2 + ["shutdown"] * 2
        )
        if queue.run.startswith("sidekiq"):
            assert set(first) < set(map(int, (server.directory / "servers").read_text().split()))

        server = start()
        wait_until(lambda: redis.query("hlen", "done") == str(JOBS), "the rest to be done")
        stop(server)
        for name in ("started", "done"):
            assert redis.query("hvals", name).split() == ["1"] * JOBS


@pytest.mark.parametrize("question", ["Sidekiq.server?", "defined?(Sidekiq::CLI)"])
def test_an_app_that_asks_whether_it_is_sidekiqs_server_gets_the_right_answer(serve, question):
    queue = QUEUES[0]
    asks = f'File.write("answers", "#{{{question} ? "server" : "web"}}\\n", mode: "a")\n'
    files = {**queue.files, "app.rb": SIDEKIQ_APP + asks}
    with Redis() as redis:
        config = {"jobs": {"work": queue.run}, "env": {"REDIS_URL": redis.url}}
        server = serve(queue.app, config, runtime=queue.runtime, files=files)
        server.get("/?0-1")
        wait_until(lambda: redis.query("hget", "done", "0"), "the job")
        assert (server.directory / "answers").read_text().split() == ["web", "server"]
        line = SIDEKIQ_APP.count("\n") + 1
        assert f"app.rb:{line} asks" in server.wait_for_event("job_apart", job="work")["message"]
        assert not running(server)[0]["forked"]
        stop(server)
