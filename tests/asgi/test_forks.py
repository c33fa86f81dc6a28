"""The event loop, its lifespan and its tasks, across promotions and exits."""

import pytest

from support import runtimes, wait_until
from support.python_apps import lines, run

NOTING = {"startup": "note(f'up {os.getpid()}')", "shutdown": "note(f'down {os.getpid()}')"}
CONSUMER = """
    jobs = asyncio.Queue()
    async def consume():
        while True:
            job = await jobs.get()
            await wait_for_gate()
            note(job)
    consumer = asyncio.create_task(consume())
"""
TIMER = "asyncio.get_running_loop().call_later(600, note, 'late')"
THREAD = """
    import threading
    stop = threading.Event()
    (thread := threading.Thread(target=stop.wait, name="poller", daemon=True)).start()
"""


def refusal(server):
    result = server.command("promote", check=False)
    assert result.returncode != 0
    return result.stderr


def roll(server):
    """Returns the pid of the worker that was promoted, once it has gone."""
    [pid] = [worker["pid"] for worker in server.wait_for_full_strength()["workers"]]
    server.command("promote")
    assert server.wait_for_event("worker_exit", pid=pid)["status"] == "status 0"
    return pid


def test_a_carried_lifespan_ends_in_every_worker(probe):
    server = probe(shutdown=NOTING["shutdown"])
    first, second, [third] = roll(server), roll(server), server.worker_pids()
    server.command("stop")
    assert server.wait_for_exit() == 0
    assert lines(server, "journal") == [f"down {pid}" for pid in (first, second, third)]


def test_a_restarted_lifespan_starts_and_ends_in_turn_in_each_worker(probe):
    server = probe({"asgi": {"lifespan": "restart"}}, **NOTING)
    first, [second] = roll(server), server.worker_pids()
    own = [line for line in lines(server, "journal") if line.endswith(f" {first}")]
    assert own == [f"up {first}", f"down {first}"] * 2
    assert set(lines(server, "journal")) - set(own) == {f"up {second}"}


def test_the_lifespan_can_be_off(probe):
    server = probe({"asgi": {"lifespan": "off"}}, **NOTING)
    roll(server)
    assert lines(server, "journal") == []


def test_a_start_up_may_take_longer_than_a_fork(probe):
    server = probe({"timeouts": {"spawn": "1s"}}, startup="await asyncio.sleep(1.5)")
    assert not server.events("worker_exit")


def test_what_remembers_the_loop_works_in_later_generations(probe, each_loop):
    boot = """
        import signal
        lock = asyncio.Lock()
        async def contend():
            async with lock:
                return await asyncio.to_thread(os.getpid)
    """
    startup = """
        loop, ticks = asyncio.get_running_loop(), []
        async def tick():
            while True:
                ticks.append(os.getpid())
                await asyncio.sleep(0.01)
        ticker = asyncio.create_task(tick())
        loop.add_signal_handler(signal.SIGUSR2, (signalled := asyncio.Event()).set)
    """
    use = """
        assert ticker in asyncio.all_tasks() and asyncio.get_running_loop() is loop
        assert await loop.getaddrinfo("localhost", 80)
        assert await (await asyncio.create_subprocess_exec("true")).wait() == 0
        signalled.clear()
        os.kill(os.getpid(), signal.SIGUSR2)
        await signalled.wait()
        while ticks[-1] != os.getpid():
            await asyncio.sleep(0.01)
        result = list(set(await asyncio.gather(contend(), contend(), contend())))
    """
    server = probe(boot=boot, startup=startup, runtime=each_loop)
    for _ in range(3):
        assert run(server, use) == server.worker_pids()
        roll(server)
    assert server.status()["findings"] == []


@pytest.mark.parametrize(("setting", "name"), [("auto", "uvloop"), ("off", "asyncio")])
def test_uvloop_is_used_where_it_is_installed(probe, setting, name):
    server = probe({"asgi": {"uvloop": setting}})
    assert run(server, "result = type(asyncio.get_running_loop()).__module__").startswith(name)
    assert server.status()["runtime"].endswith(f"with {name}")


def test_a_loop_that_the_app_asked_for_at_import_is_the_one_that_runs(probe):
    boot = "loop = asyncio.get_event_loop(); task = loop.create_task(asyncio.sleep(0.01, 5))"
    server = probe({"workers": 2}, boot=boot, runtime=runtimes.PYTHON)
    assert run(server, "result = await task") == 5


@pytest.mark.parametrize(
    ("startup", "code", "finding"),
    [
        (
            "",
            "async def job(): await wait_for_gate(); note('once')\nasyncio.create_task(job())",
            "`job`",
        ),
        (CONSUMER, "jobs.put_nowait('once')", "`consume`"),
    ],
    ids=["task", "queue"],
)
def test_a_requests_work_runs_once_and_is_finished_before_an_exit(
    probe, each_loop, startup, code, finding
):
    server = probe(startup=startup, runtime=each_loop)
    run(server, code)
    assert finding in refusal(server)
    [pid] = server.worker_pids()
    server.command("kill", pid)
    assert finding in server.wait_for_event("finishing", pid=pid)["message"]
    (server.directory / "gate").touch()
    assert server.wait_for_event("worker_exit", pid=pid)["status"] == "status 0"
    roll(server)
    assert lines(server, "journal") == ["once"]


def test_a_promotion_waits_for_short_work(probe):
    server = probe({"workers": 2})
    run(server, "asyncio.get_running_loop().call_later(0.5, note, 'once')")
    server.command("promote")
    server.command("stop")
    assert (server.wait_for_exit(), lines(server, "journal")) == (0, ["once"])


def test_a_requests_timer_is_an_obstacle_that_names_its_route(probe, each_loop):
    server = probe(runtime=each_loop)
    run(server, f"timer = {TIMER}")
    assert "a timer for `note`" in refusal(server)
    assert [each["route"] for each in server.status()["findings"]] == ["POST /"]
    run(server, "timer.cancel()")
    roll(server)


def test_an_endless_task_of_a_request_gets_only_a_grace(probe):
    server = probe()
    run(
        server,
        "async def poll():\n while True: await asyncio.sleep(1)\nasyncio.create_task(poll())",
    )
    assert "`poll`" in refusal(server)
    [pid] = server.worker_pids()
    server.command("kill", pid)
    assert server.wait_for_event("worker_exit", pid=pid)["status"] == "status 0"


def test_a_task_can_hold_a_promotion_off_with_the_guard(probe):
    startup = """
        async def careful():
            with refork.prevent_fork():
                await wait_for_gate()
        task = asyncio.create_task(careful())
    """
    server = probe(startup=startup)
    assert "prevent_fork" in refusal(server)
    (server.directory / "gate").touch()
    roll(server)


@pytest.mark.parametrize(
    ("startup", "obstacle"),
    [(THREAD, "`poller`"), ("pipe = os.pipe()", "a pipe")],
    ids=["thread", "pipe"],
)
def test_what_the_lifespan_made_and_no_fork_can_carry_is_an_obstacle(probe, startup, obstacle):
    server = probe(startup=startup)
    assert obstacle in refusal(server)
    assert "asgi.lifespan: restart" in server.status()["findings"][0]["fix"]


def test_a_restart_gives_each_worker_the_lifespans_thread_and_tasks_once(probe):
    startup = THREAD + "    forgotten = asyncio.create_task(asyncio.sleep(600), name='own')\n"
    config = {"asgi": {"lifespan": "restart"}}
    server = probe(config, startup=startup, shutdown="stop.set(); thread.join()")
    for _ in range(2):
        roll(server)
    own = "sum(task.get_name() == 'own' for task in asyncio.all_tasks())"
    assert run(server, f"result = [thread.is_alive(), {own}]") == [True, 1]


def test_a_shutdown_removes_nothing_that_other_workers_use(probe):
    server = probe(boot="os.mkdir('cache')", shutdown="os.rmdir('cache')")
    roll(server)
    assert (server.directory / "cache").exists()
    server.command("stop")
    assert (server.wait_for_exit(), (server.directory / "cache").exists()) == (0, False)


def test_a_shutdown_may_cancel_every_task(probe):
    shutdown = """
        others = asyncio.all_tasks() - {asyncio.current_task()}
        for task in others:
            task.cancel()
        await asyncio.gather(*others, return_exceptions=True)
        note("down")
    """
    server = probe(startup=CONSUMER, shutdown=shutdown)
    roll(server)
    assert (lines(server, "journal"), server.events("app")) == (["down"], [])


def test_hooks_may_be_coroutines(probe):
    hooks = """
        import asyncio

        async def _note(text):
            await asyncio.sleep(0)
            with open("journal", "a") as journal:
                print(text, file=journal)

        async def before_fork(server): await _note("before_fork")
        async def after_worker_fork(server, worker): await _note(f"fork {worker.generation}")
        async def after_request_complete(server, worker, scope): await _note(scope["path"])
        async def before_worker_exit(server, worker): await _note("exit")
    """
    server = probe(hooks=hooks)
    run(server, "pass")
    roll(server)
    # A worker that has run `before_fork` leaves while its replacement starts.
    journal = lines(server, "journal")
    assert (journal[:3], sorted(journal[3:])) == (
        ["fork 0", "/", "before_fork"],
        ["exit", "fork 1"],
    )


def test_a_pool_has_its_own_workers_and_its_own_bound(probe):
    boot = """
        async def slow(scope, receive, send):
            note("slow")
            await wait_for_gate()
            await send({"type": "http.response.start", "status": 204})
            await send({"type": "http.response.body"})
    """
    server = probe({"pools": {"side": {"paths": ["/slow"], "tasks": 2}}}, boot=boot)
    assert [pool["tasks"] for pool in server.status()["pools"]] == [1000, 2]
    connections = [server.raw() for _ in range(3)]
    for connection in connections:
        connection.send(b"GET /slow HTTP/1.1\r\nHost: test\r\n\r\n")
    server.wait_until(lambda status: status["pools"][1]["queue"]["depth"] == 1)
    wait_until(lambda: lines(server, "journal") == ["slow"] * 2)
    assert run(server, "result = 1") == 1
    (server.directory / "gate").touch()
    for connection in connections:
        with connection:
            assert connection.response().status == 204
