"""An exit finishes the app's work and runs its handlers, and takes nothing from other processes."""

import pytest

from support import is_alive, runtimes, wait_until
from support.python_apps import lines, probe, run

NOTES = """
import atexit, threading, time

def note(word):
    with open("notes", "a") as file:
        print(word, file=file)

def wait_for(path):
    while not os.path.exists(path):
        time.sleep(0.01)
"""
ALL_MODELS = pytest.mark.parametrize(
    ("runtime", "threads"),
    [(runtimes.PYTHON_OLDEST, 2), (runtimes.PYTHON, 1), (runtimes.PYTHON_NEWEST, 2)],
    ids=str,
)
ALL_PYTHONS = pytest.mark.parametrize("runtime", runtimes.PYTHONS, ids=str)


def replace_worker(server):
    """Returns once the old worker has gone."""
    (pid,) = server.worker_pids()
    server.command("kill", 0)
    wait_until(lambda: not is_alive(pid), "the worker to exit")


def roll(server):
    """Returns once the old worker and the old mold have gone."""
    status = server.status()
    old = [status["workers"][0]["pid"], status["pools"][0]["mold"]["pid"]]
    server.command("promote")
    wait_until(lambda: not any(map(is_alive, old)), "the old generation to exit")


def stop(server):
    server.command("stop")
    server.process.wait(60)


@ALL_MODELS
def test_threads_and_queued_jobs_finish_before_the_exit_handlers(runtime, threads):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        executor = ThreadPoolExecutor(1)

        def finish_late(executor):
            threading.main_thread().join()
            time.sleep(1.5)
            executor.submit(time.sleep, 0.1)
            executor.submit(note, "job")

        threading.Thread(target=finish_late, args=[executor]).start()
        atexit.register(note, "atexit")
    """
    config = {"threads": threads, "timeouts": {"exit": "1s"}}
    with probe(config, boot=NOTES, runtime=runtime) as server:
        run(server, code)
        replace_worker(server)
        assert lines(server, "notes") == ["job", "atexit"]


def test_a_daemon_thread_gets_a_grace_and_an_endless_one_no_more():
    code = """
        def brief():
            threading.main_thread().join()
            time.sleep(0.1)
            note("brief")

        threading.Thread(target=brief, daemon=True).start()
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        atexit.register(note, "atexit")
    """
    with probe(boot=NOTES) as server:
        run(server, code)
        replace_worker(server)
        assert lines(server, "notes") == ["brief", "atexit"]


def test_exit_handlers_run_even_if_a_thread_outlasts_the_limit():
    with probe({"timeouts": {"stream_drain": "1s"}}, boot=NOTES) as server:
        run(server, "threading.Thread(target=threading.Event().wait).start()")
        run(server, "atexit.register(note, 'atexit')")
        replace_worker(server)
        assert lines(server, "notes") == ["atexit"]


@ALL_PYTHONS
def test_handlers_leave_inherited_files_until_the_lineage_ends(runtime):
    boot = f"""{NOTES}
import pathlib, shutil

pathlib.Path("tidy.py").write_text("from os import unlink")
__import__("importlib").invalidate_caches()
import tidy

for name in ("tree", "tree/inner", "direct-tree", "emptied", "parent"):
    os.mkdir(name)
for name in ("file", "direct", "imported", "path", "emptied/old", "parent/relative"):
    open(name, "w").close()

def clean_up():
    os.remove("file")
    tidy.unlink("imported")
    pathlib.Path("path").unlink()
    shutil.rmtree("tree")
    os.remove("emptied/old")
    os.rmdir("emptied")
    os.unlink("relative", dir_fd=os.open("parent", os.O_RDONLY))
    note("cleaned")

atexit.register(clean_up)
atexit.register(os.remove, "direct")
atexit.register(shutil.rmtree, "direct-tree")
"""
    names = "file direct imported path tree/inner direct-tree emptied/old emptied parent/relative"
    with probe(boot=boot, runtime=runtime) as server:
        paths = [server.directory / name for name in names.split()]
        roll(server)
        assert lines(server, "notes") == ["cleaned", "cleaned"]  # The worker's and the root's.
        assert [path for path in paths if not path.exists()] == []
        stop(server)
        assert [path for path in paths if path.exists()] == []
        assert "Traceback" not in server.output()


def test_a_worker_removes_its_own_files_at_once_and_its_hook_may_remove_any():
    boot = f"{NOTES}\nimport shutil\nopen('old', 'w').close(); open('moved', 'w').close()"
    hooks = """
        def before_worker_exit(server, worker):
            __import__("pathlib").Path("old").unlink(missing_ok=True)
    """
    code = """
        time.sleep(0.05)  # Birth times are coarse.
        os.mkdir("tree"), os.rename("moved", "tree/moved"), open("file", "w").close()
        atexit.register(shutil.rmtree, "tree")
        atexit.register(os.remove, "file")
        global kept
        kept = __import__("tempfile").NamedTemporaryFile(dir=".")
        result = kept.name
    """
    with probe(boot=boot, hooks=hooks) as server:
        names = ["old", "tree", "file", run(server, code)]
        replace_worker(server)
        assert [name for name in names if (server.directory / name).exists()] == []


@ALL_PYTHONS
def test_handlers_leave_inherited_processes_until_the_lineage_ends(runtime):
    boot = f"""{NOTES}
import multiprocessing, signal, subprocess

forking = multiprocessing.get_context("fork")
daemon = forking.Process(target=time.sleep, args=[300], daemon=True)
daemon.start()
helper = subprocess.Popen(["sleep", "300"], start_new_session=True)
group = subprocess.Popen(["sleep", "300"], start_new_session=True)

@atexit.register
def end_them():
    os.kill(helper.pid, signal.SIGTERM)
    helper.wait(100)
    os.killpg(group.pid, signal.SIGTERM)
    note("ended")
"""
    with probe(boot=boot, runtime=runtime) as server:
        pids = run(server, "result = [daemon.pid, helper.pid, group.pid]")
        (worker,) = server.worker_pids()
        server.command("promote")
        wait_until(lambda: not is_alive(worker), "the worker to exit")
        assert lines(server, "notes") == ["ended"]
        assert all(map(is_alive, pids))
        stop(server)
        assert lines(server, "notes") == ["ended"] * 3
        wait_until(lambda: not any(map(is_alive, pids)), "the boot's children to end")
        assert "Traceback" not in server.output()


def test_a_worker_ends_its_own_child_at_once():
    code = """
        import subprocess
        child = subprocess.Popen(["sleep", "300"], start_new_session=True)
        atexit.register(lambda child=child: (child.terminate(), note(child.wait())))
        result = child.pid
    """
    with probe(boot=NOTES) as server:
        pid = run(server, code)
        replace_worker(server)
        assert (lines(server, "notes"), is_alive(pid)) == (["-15"], False)


@ALL_PYTHONS
def test_inherited_temporary_files_outlast_every_process_that_lets_them_go(runtime):
    boot = """
        import gc, tempfile
        def make():
            file = tempfile.NamedTemporaryFile(dir=".")
            file.write(b"kept"), file.flush()
            return [file, tempfile.TemporaryDirectory(dir=".")]
        closed = make()
    """
    with probe({"refork": {"probation": "0s"}}, boot=boot, runtime=runtime) as server:
        code = "global dropped; dropped = make(); result = [t.name for t in closed + dropped]"
        paths = [server.directory / name for name in run(server, code)]
        roll(server)
        run(server, "closed[0].close(); closed[1].cleanup(); dropped.clear(); gc.collect()")
        assert not run(server, "name = make()[0].name; result = os.path.exists(name)")
        roll(server)
        assert all(path.exists() for path in paths)
        stop(server)
        assert not any(path.exists() for path in paths)
