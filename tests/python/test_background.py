"""Libraries that work in the background: logging, schedulers, executors and multiprocessing."""

import pytest

from support import Load, is_alive, runtimes, wait_until
from support.python_apps import lines, probe, run

LISTENER = """
import logging.handlers, multiprocessing, queue, time

class Slow(logging.FileHandler):
    def emit(self, record):
        time.sleep(0.001)
        super().emit(record)

records = {queue}
listener = logging.handlers.QueueListener(records, Slow("said"))
listener.start()
logger = logging.Logger("queued")
logger.addHandler(logging.handlers.QueueHandler(records))
say = logger.warning
"""
LOGURU = """
from loguru import logger
logger.remove()
logger.add("said", format="{message}", enqueue=True)
say = logger.info
"""


@pytest.mark.parametrize(
    ("boot", "runtime", "threads"),
    [
        (LISTENER.format(queue="queue.Queue()"), runtimes.PYTHON_OLDEST, 1),
        (LISTENER.format(queue="queue.SimpleQueue()"), runtimes.PYTHON, 2),
        (LISTENER.format(queue="queue.SimpleQueue()"), runtimes.PYTHON_NEWEST, 1),
        (LISTENER.format(queue="multiprocessing.Queue()"), runtimes.PYTHON, 1),
        (LOGURU, runtimes.PYTHON, 1),
    ],
    ids=["Queue", "SimpleQueue", "SimpleQueue-newest", "multiprocessing", "loguru"],
)
def test_a_queued_log_from_the_boot_has_each_line_once(boot, runtime, threads):
    said = ["boot"]

    def say(client, number):
        assert client.request("POST", "/", f"say('{number}')".encode()).status == 200
        said.append(str(number))

    config = {"workers": 2, "threads": threads}
    with probe(config, boot=f"{boot}\nsay('boot')", runtime=runtime) as server:
        with Load(server.address, say, pause=0.02) as load:
            for _ in range(3):
                load.wait_for(20)
                server.command("promote")
            load.wait_for(20)
        wait_until(lambda: len(lines(server, "said")) >= len(said), "every line")
        server.command("stop")
        assert sorted(lines(server, "said")) == sorted(said)


def test_a_listener_writes_its_backlog_and_the_exit_handlers_lines():
    with probe(boot=LISTENER.format(queue="queue.Queue()")) as server:
        run(server, "import atexit; atexit.register(say, 'last'); list(map(say, range(300)))")
        server.command("stop")
        assert lines(server, "said") == [*map(str, range(300)), "last"]


def test_a_listener_that_a_hook_starts_is_not_started_twice():
    hooks = """
        def after_worker_fork(server, worker):
            listener = __import__("probe").scope["listener"]
            listener._thread = None
            listener.start()
    """
    boot = LISTENER.format(queue="queue.Queue()")
    with probe(boot=boot, hooks=hooks) as server:
        for _ in range(2):
            assert run(server, "result = __import__('threading').active_count()") == 2
            server.command("promote")


def test_a_scheduler_from_the_boot_runs_on_in_the_root_alone():
    boot = """
        from apscheduler.schedulers.background import BackgroundScheduler
        root = os.getpid()
        def tick():
            with open("ticks", "a") as file:
                print(os.getpid(), file=file)
        scheduler = BackgroundScheduler(timezone="UTC")
        scheduler.add_job(tick, "interval", seconds=0.05)
        scheduler.start()
    """
    with probe(boot=boot) as server:
        for _ in range(3):
            server.command("promote")
        before = len(lines(server, "ticks"))
        wait_until(lambda: len(lines(server, "ticks")) > before + 10, "more ticks")
        assert set(lines(server, "ticks")) == {str(run(server, "result = root"))}


@pytest.mark.parametrize("runtime", runtimes.PYTHONS, ids=str)
def test_an_executor_works_on_in_every_generation_and_keeps_no_root(runtime):
    boot = """
        from concurrent.futures import ThreadPoolExecutor
        executor = ThreadPoolExecutor(1)
        root = executor.submit(os.getpid).result()
        __import__("time").sleep(0.2)  # For its thread to go back to the queue.
    """
    with probe(boot=boot, runtime=runtime) as server:
        for _ in range(2):
            assert run(server, "result = executor.submit(os.getpid).result(30) == os.getpid()")
            server.command("promote")
        assert server.wait_for_event("worker_exit", 2)["status"] == "status 0"
        root = run(server, "result = root")
        wait_until(lambda: not is_alive(root), "the root to leave")


@pytest.mark.parametrize(
    ("runtime", "method"),
    [
        (runtimes.PYTHON_OLDEST, "forkserver"),
        (runtimes.PYTHON, "spawn"),
        (runtimes.PYTHON_NEWEST, None),
    ],
    ids=str,
)
def test_a_process_pool_for_each_request_works_in_every_generation(runtime, method):
    code = f"""
        import concurrent.futures, multiprocessing
        context = multiprocessing.get_context({method!r})
        with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
            result = pool.submit(pow, 2, 3).result(60)
    """
    with probe(runtime=runtime) as server:
        for _ in range(2):
            assert run(server, code) == 8
            server.command("promote")
        assert run(server, code) == 8
        assert server.status()["findings"] == []
        assert "Warning" not in server.output()


@pytest.mark.parametrize("runtime", runtimes.PYTHONS, ids=str)
def test_a_kept_process_pool_is_not_forked_and_finishes_its_jobs(runtime):
    code = """
        global pool
        import concurrent.futures
        pool = concurrent.futures.ProcessPoolExecutor(1)
        pool.submit(abs, -1).result(60)
    """
    with probe(runtime=runtime) as server:
        run(server, code)
        assert server.command("promote", check=False).returncode != 0
        run(server, "pool.submit(__import__('time').sleep, 0.5); pool.submit(os.mkdir, 'done')")
        server.command("kill", 0)
        assert server.wait_for_event("worker_exit")["status"] == "status 0"
        assert (server.directory / "done").is_dir()
