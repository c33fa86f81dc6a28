"""What a Python process keeps and loses across forks and exits."""

import pytest

from harness import runtimes, wait_until
from python.apps import findings, lines, probe, run


def test_each_worker_has_random_numbers_of_its_own():
    boot = "import random, numpy.random; random.seed(1); numpy.random.seed(1)"
    hooks = """
        def after_worker_fork(server, worker):
            import random, numpy
            with open("draws", "a") as file:
                print(random.random(), numpy.random.random(), sep="\\n", file=file)
    """
    with probe({"workers": 2}, boot=boot, hooks=hooks) as server:
        server.command("promote")
        assert len(set(lines(server, "draws"))) == 8


def test_each_mold_freezes_its_heap_and_frees_what_earlier_ones_froze():
    boot = """
        import gc, weakref
        class Node: ...
        old = Node(); old.cycle = old; watch = weakref.ref(old)
    """
    with probe(boot=boot) as server:
        run(server, "global old, new; del old; new = Node()")
        server.command("promote")
        code = "result = [watch() is None, id(new) in map(id, gc.get_objects()), gc.isenabled()]"
        assert run(server, code) == [True, False, True]


def test_buffered_output_is_written_once():
    boot = """
        import logging.handlers
        file = open("plain", "a")
        logger = logging.Logger("buffered")
        target = logging.FileHandler("logged")
        logger.addHandler(logging.handlers.MemoryHandler(100, target=target))

        def say(word):
            print(word, file=file)
            logger.warning(word)

        say("boot")
    """
    hooks = """
        def before_worker_exit(server, worker):
            __import__("probe").scope["file"].flush()
    """
    with probe(boot=boot, hooks=hooks) as server:
        run(server, "say('request')")
        server.command("promote")
        server.command("stop")
        assert lines(server, "plain") == lines(server, "logged") == ["boot", "request"]


@pytest.mark.parametrize("runtime", runtimes.PYTHONS, ids=str)
def test_an_executor_works_on_in_every_generation(runtime):
    boot = """
        from concurrent.futures import ThreadPoolExecutor
        executor = ThreadPoolExecutor(1)
        executor.submit(os.getpid).result()
    """
    with probe(boot=boot, runtime=runtime) as server:
        for _ in range(2):
            assert run(server, "result = executor.submit(os.getpid).result(30) == os.getpid()")
            server.command("promote")
        assert server.wait_for_event("worker_exit", 2)["status"] == "status 0"


@pytest.mark.parametrize(
    ("runtime", "threads"),
    [(runtimes.PYTHON_OLDEST, 2), (runtimes.PYTHON, 1), (runtimes.PYTHON_NEWEST, 2)],
    ids=str,
)
def test_an_exit_finishes_threads_and_runs_atexit_but_deletes_nothing_shared(runtime, threads):
    boot = """
        import atexit, tempfile, threading
        shared = tempfile.TemporaryDirectory(dir=".")

        def note(word):
            with open("notes", "a") as file:
                print(word, file=file)

        def finish_late():
            threading.main_thread().join()
            note("thread")

        atexit.register(note, "atexit")
    """
    with probe({"threads": threads}, boot=boot, runtime=runtime) as server:
        run(server, "threading.Thread(target=finish_late).start()")
        server.command("kill", 0)
        assert lines(server, "notes") == ["thread", "atexit"]
        assert run(server, "result = os.path.isdir(shared.name)")


@pytest.fixture(scope="module", params=[1, 2], ids=["single", "threads"])
def forking(request):
    boot = "import multiprocessing, signal, sys, time"
    with probe({"threads": request.param}, boot=boot) as server:
        workers = server.worker_pids()
        yield server
        assert server.worker_pids() == workers


def test_a_child_of_the_app_dies_of_term(forking):
    code = """
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[100])
        child.start()
        child.terminate()
        child.join()
        result = child.exitcode
    """
    assert run(forking, code) == -15


@pytest.mark.parametrize(("leave", "status"), [("sys.exit(7)", 7), ("1 / 0", 1), ("pass", 0)])
def test_a_child_of_the_app_that_comes_back_answers_nothing(forking, leave, status):
    code = f"""
        if child := os.fork():
            result = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        else:
            {leave}
    """
    assert run(forking, code) == status


def test_a_subprocess_inherits_no_channel_and_no_blocked_signal(forking):
    code = """
        import subprocess
        look = "ls -l /proc/self/fd; grep SigBlk /proc/self/status; env"
        result = subprocess.check_output(look, shell=True, close_fds=False, text=True, stdin=-3)
    """
    seen = run(forking, code)
    assert "socket:" not in seen
    assert "SigBlk:\t0000000000000000" in seen
    assert "REFORK_PROTOCOL" not in seen


def test_a_default_socket_timeout_changes_no_socket_but_new_ones(redis):
    boot = f"""
        import socket
        early = socket.create_connection(("127.0.0.1", {redis.port}))
        socket.setdefaulttimeout(0.001)
    """
    with probe(boot=boot) as server:
        server.command("promote")
        assert run(server, "result = os.get_blocking(early.fileno())")
        assert len(run(server, "result = 'a' * 10_000_000")) == 10_000_000


@pytest.mark.parametrize("runtime", runtimes.PYTHONS, ids=str)
def test_the_apps_threads_are_reported_and_reforks_own_are_not(runtime):
    boot = """
        import ctypes, threading, time

        def poll_forever():
            time.sleep(1000)

        def start_threads():
            threading.Thread(target=poll_forever, name="poller", daemon=True).start()
            libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
            libc.pthread_create(ctypes.byref(thread), None, libc.pause, None)
            libc.pthread_setname_np(thread, b"native-poller")
    """
    with probe({"threads": 3}, boot=boot, runtime=runtime) as server:
        run(server, "start_threads()")
        server.command("promote")
        found = wait_until(lambda: findings(server, "thread"), "the findings")
        details = {each["subject"]: each["detail"] for each in found}
        assert details.keys() == {"poller", "native-poller"}
        assert "boot.py:4 in poll_forever" in details["poller"]
        assert "Warning" not in server.output()
