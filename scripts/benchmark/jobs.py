"""Job processes as forks of the mold, and each booted by itself as is usual."""

import asyncio
import os
import signal
import time
from collections import Counter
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
SETUPS = _FORKED, _BOOTED, _NONE = "jobs forked", "jobs booted", "no jobs"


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
    setups = SETUPS if server.is_refork else ()
    return [replace(server, workers=2, setup=setup) for setup in setups]


def _entry(load: Workload, setup: str, count: int) -> dict[str, str | int]:
    queue = _queue(load)
    booted = queue.booted.format(interpreter=load.site.runtime.interpreter)
    return {"run": booted if setup == _BOOTED else queue.command, "count": count}


def prepare(server: Contender, load: Workload) -> Contender:
    if server.setup == _NONE:
        return server
    return server.configured({"jobs": {"digests": _entry(load, server.setup, _PROCESSES)}})


def prepare_both(server: Contender, load: Workload) -> Contender:
    kinds = {"forked": _FORKED, "booted": _BOOTED}
    entries = {name: _entry(load, setup, _PROCESSES // 2) for name, setup in kinds.items()}
    return replace(server, workers=2).configured({"jobs": entries})


class _Tally:
    """Enqueues the first jobs, and counts those that are done."""

    def __init__(self, run: Run) -> None:
        assert isinstance(run.server, Server)
        self._run = run
        self._redis = Redis.from_url(run.workload.site.env["REDIS_URL"])
        self.processes = run.server.status()["jobs"]
        run.workload.site.run(*_queue(run.workload).begin)
        wait_until(lambda: len(self.by_pid()) == len(self.processes), "every job process to work")

    def by_pid(self) -> Counter[int]:
        return Counter({int(pid): int(n) for pid, n in self._redis.hgetall("done").items()})

    async def in_second_half(self) -> Counter[int]:
        """Beside the web requests of the whole run."""
        run = self._run
        pages = run.workload.pages(run.seed)
        load = traffic.open_loop(run.port, pages, _REQUESTS_A_SECOND, run.seconds, run.seed)
        requests = asyncio.create_task(load)
        await asyncio.sleep(run.seconds / 2)
        before = self.by_pid()
        await asyncio.sleep(run.seconds / 2)
        done = self.by_pid() - before
        run.requests = await requests
        return done


async def measure(run: Run) -> Figures:
    tally = _Tally(run)
    processes = tally.processes
    with run.sampling_memory():
        done = await tally.in_second_half()
    killed = time.monotonic()
    if processes:
        os.kill(processes[0]["pid"], signal.SIGKILL)
        while (
            len(tally.by_pid()) == len(processes) and time.monotonic() < killed + run.seconds + 30
        ):
            await asyncio.sleep(0.01)
    return {
        "pss_late": run.memory()["pss_late"],
        "jobs_a_second": done.total() / (run.seconds / 2),
        "back_at_work": round(time.monotonic() - killed, 2),
        "forked": sum(process["forked"] for process in processes),
    } | run.failures()


async def side_by_side(run: Run) -> Figures:
    """Both kinds take from one queue at once, so the machine's drift is the same for both."""
    tally = _Tally(run)
    # Otherwise one of them has a CPU to itself, for seconds on end.
    cpu = min(os.sched_getaffinity(0))
    for process in tally.processes:
        for thread in os.listdir(f"/proc/{process['pid']}/task"):
            os.sched_setaffinity(int(thread), {cpu})
    done = await tally.in_second_half()
    forked = sum(done[process["pid"]] for process in tally.processes if process["forked"])
    booted = done.total() - forked
    rates: Figures = {
        "jobs_forked": forked / (run.seconds / 2),
        "jobs_booted": booted / (run.seconds / 2),
    }
    return rates | {"ratio": forked / booted} | run.failures()
