"""Job processes as forks of the mold, and each booted by itself as is usual."""

import asyncio
import os
import signal
import time
from dataclasses import dataclass, replace

from redis import Redis

from support import Server, wait_until
from support.real_apps.blog import RAILS

from . import traffic
from .contenders import Contender
from .measures import Run
from .results import Figures
from .workload import Workload

_PROCESSES = 4
_REQUESTS_A_SECOND = 10
_NONE, _FORKED, _BOOTED = "no jobs", "jobs forked", "jobs booted"


@dataclass(frozen=True)
class _Queue:
    command: str
    # The same behind `env`, which is no program of the app's language and so is executed.
    booted: str
    # Each job renders a page from the database, counts itself by its pid, and enqueues the next.
    appended: dict[str, str]
    # The interpreter's arguments that enqueue the first ones.
    begin: tuple[str, ...]


_SIDEKIQ_JOB = """
class DigestJob
  include Sidekiq::Job

  def perform
    text = Post.includes(:author, :comments).offset(rand(450)).limit(10).to_json
    ApplicationController.render(inline: "<%= simple_format(text) %>", locals: { text: })
    Sidekiq.redis { |redis| redis.hincrby("done", Process.pid, 1) }
    self.class.perform_async
  end
end
"""
_CELERY_TASK = """
import os, random, redis
from django.template import Context, Template
from .models import Product

_redis = redis.Redis.from_url(os.environ["REDIS_URL"])

@shared_task(queue="digests", ignore_result=True)
def digest():
    products = Product.objects.order_by("pk")[random.randrange(450) :][:30]
    page = Template("{% for each in products %}{{ each.name|title }}{% endfor %}")
    page.render(Context({"products": products}))
    _redis.hincrby("done", os.getpid())
    digest.delay()
"""
_SIDEKIQ = _Queue(
    "bundle exec sidekiq",
    "env {interpreter} -rbundler/setup " + str(RAILS.interpreter.with_name("usr") / "bin/sidekiq"),
    {"Gemfile": 'gem "sidekiq"\n', "app/jobs/digest_job.rb": _SIDEKIQ_JOB},
    ("bin/rails", "runner", "40.times { DigestJob.perform_async }"),
)
# A fork has the telemetry that the WSGI module starts, so the others are given it too.
_WORKER = "celery -A shop worker -P solo -Q digests --without-mingle --include shop.wsgi"
_CELERY = _Queue(
    _WORKER,
    "env {interpreter} -m " + _WORKER,
    {"catalog/tasks.py": _CELERY_TASK},
    ("manage.py", "shell", "-c", "from catalog.tasks import *\nfor _ in range(40): digest.delay()"),
)
QUEUES = {"blog-sidekiq": _SIDEKIQ, "blog-sidekiq-3.4": _SIDEKIQ, "shop-celery": _CELERY}


def _queue(load: Workload) -> _Queue:
    return QUEUES[load.site.directory.name]


def added(load: Workload) -> Workload:
    for name, text in _queue(load).appended.items():
        with (load.site.directory / name).open("a") as file:
            file.write(text)
    return load


def lineup(server: Contender) -> list[Contender]:
    setups = (_FORKED, _BOOTED, _NONE) if server.is_refork else ()
    return [replace(server, workers=2, setup=setup) for setup in setups]


def prepare(server: Contender, load: Workload) -> Contender:
    if server.setup == _NONE:
        return server
    queue = _queue(load)
    booted = queue.booted.format(interpreter=load.site.runtime.interpreter)
    run = booted if server.setup == _BOOTED else queue.command
    return server.configured({"jobs": {"digests": {"run": run, "count": _PROCESSES}}})


async def measure(run: Run) -> Figures:
    server, site = run.server, run.workload.site
    assert isinstance(server, Server)
    redis = Redis.from_url(site.env["REDIS_URL"])

    def done() -> list[int]:
        """By each process that has worked."""
        return [int(count) for count in redis.hvals("done")]

    async def late_throughput() -> float:
        await asyncio.sleep(run.seconds / 2)
        before = sum(done())
        await asyncio.sleep(run.seconds / 2)
        return (sum(done()) - before) / (run.seconds / 2)

    processes = server.status()["jobs"]
    site.run(*_queue(run.workload).begin)
    wait_until(lambda: len(done()) == len(processes), "every job process to work")
    with run.sampling_memory():
        pages = run.workload.pages(run.seed)
        load = traffic.open_loop(run.port, pages, _REQUESTS_A_SECOND, run.seconds, run.seed)
        run.requests, throughput = await asyncio.gather(load, late_throughput())
    killed = time.monotonic()
    if processes:
        os.kill(processes[0]["pid"], signal.SIGKILL)
        while len(done()) == len(processes) and time.monotonic() < killed + run.seconds + 30:
            await asyncio.sleep(0.01)
    return {
        "pss_late": run.memory()["pss_late"],
        "jobs_a_second": throughput,
        "back_at_work": round(time.monotonic() - killed, 2),
        "forked": sum(process["forked"] for process in processes),
    } | run.failures()
