"""What a Python process keeps and loses across forks and exits."""

import pytest

from support.python_apps import lines, probe, run


def test_each_mold_freezes_its_heap_and_leaves_what_earlier_ones_froze_to_the_app():
    boot = """
        import gc, weakref
        class Node: ...
        old = Node(); old.cycle = old; watch = weakref.ref(old)
    """
    with probe(boot=boot) as server:
        run(server, "global old, new; del old; new = Node()")
        server.command("promote")
        young = "[id(each) for generation in (0, 1) for each in gc.get_objects(generation)]"
        code = f"result = [watch() is None, id(new) in {young}, gc.get_freeze_count() > 0]"
        assert run(server, code) == [False, False, True]
        assert run(server, "gc.collect(); result = [watch() is None, gc.isenabled()]") == [True] * 2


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
