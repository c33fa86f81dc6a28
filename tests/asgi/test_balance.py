"""Each shutdown of a lifespan has a start-up of its own, and its tasks do each job once."""

from collections import Counter

import pytest

from support import APPS, runtimes, wait_until
from support.python_apps import lines, run
from support.steps import promote, stop

STARTED_IN = "import posix; started_in = posix.getpid()\n"
IS_CARRIED = "result = started_in != os.getpid()"
BEATING = """
async def beat():
    try:
        while True:
            await asyncio.sleep(0.01)
    finally:
        note(f"ended {os.getpid()}")
tasks.add(asyncio.create_task(beat()))
"""
POLLING = """
import glob
async def poll():
    while True:
        for job in glob.glob("job.*"):
            os.remove(job)
            note(f"took {job}")
            await wait_for_gate()
            note(f"did {job}")
        await asyncio.sleep(0.01)
poller = asyncio.create_task(poll())
"""
SIGNING_IN = """
import anyio, contextlib, os, fastapi, redis.asyncio
store = redis.asyncio.from_url(os.environ["REDIS"])
sender, receiver = anyio.create_memory_object_stream(9)
async def consume():
    async for answer in receiver:
        answer.append(os.getpid())
@contextlib.asynccontextmanager
async def lifespan(app):
    await store.incr("balance:online")
    try:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(consume)
            yield
            tasks.cancel_scope.cancel()
    finally:
        await store.decr("balance:online")
app = fastapi.FastAPI(lifespan=lifespan)
@app.get("/")
async def home():
    await sender.send(answer := [])
    while not answer:
        await anyio.sleep(0)
    return answer[0]
"""


def refusal(server):
    result = server.command("promote", check=False)
    assert result.returncode != 0
    return result.stderr


def roll(server):
    old = server.worker_pids()
    promote(server)
    for pid in old:
        assert server.wait_for_event("worker_exit", pid=pid)["status"] == "status 0"


def test_a_task_is_idle_only_between_two_jobs(probe, each_loop):
    server = probe(runtime=each_loop, waiting=(APPS / "asgi/waiting.py").read_text())
    code = """
        import waiting
        from refork.asgi.waits import is_idle
        names = [name for name in vars(waiting) if name.startswith(("idle_", "busy_"))]
        tasks = [asyncio.create_task(getattr(waiting, name)()) for name in names]
        for _ in range(5):
            await asyncio.sleep(0)
        result = dict(zip(names, map(is_idle, tasks)))
        for task in tasks:
            task.cancel()
    """
    verdicts = run(server, code)
    assert len(verdicts) == 17
    assert verdicts == {name: name.startswith("idle_") for name in verdicts}


def test_a_start_up_that_leaves_no_trace_is_carried(probe, postgres):
    boot = "import asyncpg, logging; logging.basicConfig(level='INFO', filename='log')"
    startup = f"""
        import posix, colorsys
        started_in = posix.getpid()
        print("loading")
        logging.info("still loading")
        model = await asyncio.to_thread(open("probe.py").read)
        pool = await asyncpg.create_pool({postgres.url!r}, min_size=2, max_size=2)
        async def serve(jobs):
            while True:
                (await jobs.get()).set_result(await pool.fetchval("select 42"))
        server = asyncio.create_task(serve(jobs := asyncio.Queue()))
    """
    server = probe(boot=boot, startup=startup)
    roll(server)
    assert run(server, IS_CARRIED)
    assert run(server, "jobs.put_nowait(answer := asyncio.Future()); result = await answer") == 42


@pytest.mark.parametrize(
    "trace",
    [
        "os.write(of_boot, b'+')",
        "os.makedirs(f'home/{started_in}')",
        "datagrams.sendto(b'+', datagrams.getsockname())",
        "import psycopg; psycopg.connect(os.environ['POSTGRES']).close()",
        "import uuid; node = uuid.uuid4()",
    ],
    ids=["write", "directory", "datagram", "native connection", "id"],
)
def test_any_other_is_repeated_in_each_worker(probe, postgres, trace):
    boot = """
        import socket
        of_boot = os.open("registry", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
        (datagrams := socket.socket(type=socket.SOCK_DGRAM)).bind(("127.0.0.1", 0))
    """
    config = {"env": {"POSTGRES": postgres.url}}
    server = probe(config, boot=boot, startup=STARTED_IN + trace, runtime=runtimes.PYTHON)
    roll(server)
    assert not run(server, IS_CARRIED)


def test_the_time_limit_of_a_passing_task_need_not_come_again(probe, each_loop):
    startup = """
        async def connect():
            limit = asyncio.get_running_loop().call_later(600, note, "too late")
            await wait_for_gate()
            limit.cancel()
            note("connected")
        if not os.path.exists("started"):
            open("started", "w").close()
            connecting = asyncio.create_task(connect())
        open(f"up.{os.getpid()}", "w").close()
    """
    server = probe(startup=startup, runtime=each_loop)
    (server.directory / "gate").touch()
    wait_until(lambda: lines(server, "journal") == ["connected"])
    roll(server)


def test_an_inherited_task_never_runs_again(probe, each_loop):
    startup = BEATING + "note(f'up {os.getpid()}')\n"
    startup += "asyncio.get_running_loop().call_later(600, note, 'timer')"
    shutdown = """
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
        note(f"down {os.getpid()}")
    """
    server = probe(boot="tasks = set()", startup=startup, shutdown=shutdown, runtime=each_loop)
    pids = server.worker_pids()
    for _ in range(2):
        roll(server)
        pids += server.worker_pids()
    timers = "import gc; gc.collect(); from refork.asgi import loops\n"
    timers += "result = sum(it.when() > asyncio.get_running_loop().time() + 60"
    assert run(server, timers + " for it in loops.timers(asyncio.get_running_loop()))") == 1
    stop(server)
    steps = [f"{step} {pid}" for step in ("up", "ended", "down") for pid in pids]
    assert Counter(lines(server, "journal")) == Counter(steps)
    assert server.events("app") == []


@pytest.mark.parametrize("uvloop", ["auto", "off"])
def test_as_many_are_signed_in_as_there_are_workers(serve, redis, uvloop):
    config = {"workers": 2, "env": {"REDIS": redis.url}, "asgi": {"uvloop": uvloop}}
    config["refork"] = {"probation": "0s"}
    server = serve(None, config, runtime=runtimes.PYTHON, files={"main.py": SIGNING_IN})
    for _ in range(2):
        roll(server)
        assert redis.query("get", "balance:online") == "2"
        assert server.get().json() in server.worker_pids()
    stop(server)
    assert (redis.query("get", "balance:online"), server.events("app")) == ("0", [])


def test_a_worker_keeps_its_place_while_its_task_holds_a_job(probe):
    server = probe({"workers": 2, "timeouts": {"spawn": "2s"}}, startup=POLLING)
    server.wait_for_full_strength()
    (server.directory / "job.1").touch()
    wait_until(lambda: lines(server, "journal") == ["took job.1"], "the job to be taken")
    wait_until(lambda: server.command("promote", check=False).returncode == 0, "a promotion")
    [pinned] = [each for each in server.status()["workers"] if each["pinned_by"]]
    assert "`poll`" in pinned["pinned_by"]
    server.command("kill", f"pid:{pinned['pid']}")
    server.wait_for_event("finishing", pid=pinned["pid"])
    (server.directory / "gate").touch()
    server.wait_for_event("worker_exit", pid=pinned["pid"])
    assert lines(server, "journal") == ["took job.1", "did job.1"]


def test_no_task_takes_a_job_while_a_shutdown_is_about_to_cancel_it(probe):
    shutdown = "open('job.1', 'w').close(); await asyncio.sleep(0.1); poller.cancel()"
    server = probe(startup=POLLING, shutdown=shutdown)
    stop(server)
    assert lines(server, "journal") == []


def test_an_exit_does_not_wait_for_a_task_that_always_holds_something(probe):
    startup = """
        async def follow(position=None):
            while True:
                await asyncio.sleep(0.01)
                position = str(position)[:9]
        task = asyncio.create_task(follow())
    """
    server = probe(startup=startup)
    assert "`follow`" in refusal(server)
    [pid] = server.worker_pids()
    server.command("kill", pid)
    assert server.wait_for_event("worker_exit", pid=pid)["status"] == "status 0"


def test_a_task_that_the_lifespans_task_starts_later_belongs_to_the_lifespan(probe):
    startup = """
        async def beat():
            while True:
                await asyncio.sleep(0.01)
        async def service():
            await wait_for_gate()
            note(os.getpid())
            await asyncio.gather(beat(), beat())
        task = asyncio.create_task(service())
    """
    server = probe(startup=startup)
    (server.directory / "gate").touch()
    [first] = server.worker_pids()
    roll(server)
    expected = [str(pid) for pid in (first, *server.worker_pids())]
    wait_until(lambda: lines(server, "journal") == expected, "each worker's task")
    assert run(server, "result = sum('beat' in repr(it) for it in asyncio.all_tasks())") == 2


@pytest.mark.parametrize(
    ("startup", "reason"),
    [
        ("note('up'); assert not tasks, 'only once'; tasks.add(1)", "only once"),
        ("note('up')\nif not tasks:" + BEATING.replace("\n", "\n    "), "the task `beat`"),
        ("if not tasks: note('up'); tasks.add(1)", "nothing outside"),
        ("note('up'); import bus; bus.listeners.append(note)", "bus.listeners"),
    ],
    ids=["fails", "fewer tasks", "no trace", "enters twice"],
)
def test_a_start_up_that_cannot_be_repeated_undoes_the_refork(probe, startup, reason):
    config = {"refork": {"probation": "5s"}}
    server = probe(config, boot="tasks = set()", startup=startup, bus="listeners = []")
    server.command("promote", check=False)
    server.wait_for_event("undone")
    assert reason in str(server.events("spawn_failed"))
    assert [each["generation"] for each in server.wait_for_full_strength()["workers"]] == [0]
    assert reason in refusal(server)
    assert run(server, "result = 1") == 1


def test_a_large_start_up_is_not_repeated_beside_a_copy_that_nobody_uses(probe):
    server = probe(startup="note('up'); model = bytearray(64 << 20)")
    assert "loads much" in refusal(server)


def test_what_a_start_up_imports_is_shared_though_it_is_repeated(probe):
    server = probe(startup="note('up'); import model", model="weights = bytearray(64 << 20)")
    server.command("promote")
    assert server.wait_for_full_strength(generation=1)["findings"] == []


def test_a_requests_task_that_only_waits_for_the_shutdown_is_no_work(probe):
    watching = """
        import asyncio
        should_exit = False
        async def watch():
            while not should_exit:
                await asyncio.sleep(0.01)
    """
    server = probe(watching=watching)
    run(server, "import watching; task = asyncio.create_task(watching.watch())")
    roll(server)
    assert server.events("finishing") == []
    assert run(server, "watching.should_exit = True; await task; result = 1") == 1


def test_a_timer_that_only_forgets_is_carried(probe, each_loop):
    boot = "cache = {1: 1, 2: 2}\ndef expire(key): cache.pop(key, None)"
    server = probe(boot=boot, runtime=each_loop)
    later = "asyncio.get_running_loop().call_later"
    run(server, f"{later}(600, expire, 1); {later}(600, cache.pop, 2)")
    roll(server)
    assert server.status()["findings"] == []
