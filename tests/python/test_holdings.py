"""What a Python worker tells of its threads, children and descriptors, and what it vouches for."""

from textwrap import dedent

import pytest

from support import Server, runtimes, wait_until
from support.python_apps import findings, probe, run

ALL_PYTHONS = pytest.mark.parametrize("runtime", runtimes.PYTHONS, ids=str)
THREADS = """\
import ctypes, threading, time

def poll_forever():
    time.sleep(1000)

def start_poller():
    threading.Thread(target=poll_forever, name="poller", daemon=True).start()

def start_native():
    libc, thread = ctypes.CDLL(None), ctypes.c_ulong()
    libc.pthread_create(ctypes.byref(thread), None, libc.pause, None)
    libc.pthread_setname_np(thread, b"native-poller")
"""


def obstacles(server):
    assert server.command("promote", check=False).returncode != 0
    return [each for each in server.status()["findings"] if each["blocks"]]


def post(server, path, code):
    assert server.post(path, code.encode()).status == 200


@ALL_PYTHONS
def test_the_apps_threads_are_named_and_reforks_own_are_not(runtime):
    with probe({"threads": 3}, boot=THREADS, runtime=runtime) as server:
        post(server, "/poll?every=1", "start_poller(); start_native()")
        found = {each["subject"]: each for each in obstacles(server)}
        assert found.keys() == {"poller", "native-poller"}
        poller = found["poller"]
        assert (poller["line"], poller["route"]) == ("boot.py:7", "POST /poll")
        assert "boot.py:7 probe.poll_forever" in poller["detail"]
        assert "Warning" not in server.output()


def test_a_native_thread_that_has_called_python_is_still_an_obstacle():
    boot = """
        import ctypes, threading
        libc, key, thread = ctypes.CDLL(None), ctypes.c_uint(), ctypes.c_ulong()
        called = threading.Event()

        @ctypes.CFUNCTYPE(None, ctypes.c_void_p)
        def call_python(_):
            threading.current_thread()
            libc.pthread_setspecific(key, ctypes.c_void_p(1))
            called.set()

        # The key's destructor keeps the thread in native code.
        libc.pthread_key_create(ctypes.byref(key), libc.pause)
    """
    with probe(boot=boot) as server:
        run(server, "libc.pthread_create(ctypes.byref(thread), None, call_python, None)")
        run(server, "called.wait()")
        assert [each["kind"] for each in obstacles(server)] == ["thread"]


def test_a_thread_is_seen_through_sentrys_wrapper_and_inherits_its_starters_request():
    boot = f"""{THREADS}
from sentry_sdk.integrations.threading import ThreadingIntegration
ThreadingIntegration.setup_once()
assert "sentry" in threading.Thread.start.__code__.co_filename
"""
    with probe(boot=boot) as server:
        code = "thread = threading.Thread(target=start_poller); thread.start(); thread.join()"
        post(server, "/indirect", code)
        run(server, "pass")
        (poller,) = obstacles(server)
        assert (poller["library"], poller["route"]) == (None, "POST /indirect")
        assert "boot.py:7 probe.poll_forever" in poller["detail"]


def test_a_finding_names_the_library_and_the_line_that_called_it(redis):
    boot = f"""\
        import redis
        def subscribe():
            global news
            news = redis.Redis(port={redis.port}).pubsub()
            news.subscribe("news")
    """
    with probe(boot=boot) as server:
        post(server, "/news", "subscribe()")
        (found,) = obstacles(server)
        origin = found["kind"], found["library"], found["line"], found["route"]
        assert origin == ("connection", "redis", "boot.py:5", "POST /news")


@pytest.mark.parametrize("runtime", [runtimes.PYTHON_OLDEST, runtimes.PYTHON_NEWEST], ids=str)
def test_children_pipes_and_temporary_files_have_their_line(runtime):
    boot = """\
        import multiprocessing, subprocess, tempfile, time, fcntl
        def hold():
            yield subprocess.Popen(["sleep", "300"])
            multiprocessing.get_context("fork").Process(target=time.sleep, args=[300], daemon=True).start()
            yield (file := tempfile.NamedTemporaryFile(dir="."))
            fcntl.flock(file, fcntl.LOCK_EX)
    """  # noqa: E501
    with probe(boot=boot, runtime=runtime) as server:
        post(server, "/hold", "global held; held = list(hold())")
        found = {(each["kind"], each["line"], each["route"]) for each in obstacles(server)}
        assert found == {
            ("subprocess", "boot.py:3", "POST /hold"),
            ("subprocess", "boot.py:4", "POST /hold"),
            ("descriptor", "boot.py:4", "POST /hold"),
            ("lock", "boot.py:5", "POST /hold"),
        }
        run(server, "held[0].kill()")


def test_a_thread_from_where_the_boot_started_one_is_an_obstacle():
    with probe(boot=f"{THREADS}\nstart_poller()") as server:
        run(server, "start_poller()")
        assert "poller" in server.command("promote", check=False).stderr


def test_the_guard_excuses_no_thread_and_the_root_stays_for_the_boots():
    boot = """
        import threading, time
        def start(name):
            used = threading.Event()
            def tick():
                while True:
                    with refork.prevent_fork():
                        open(name, "w").close()
                    used.set()
                    time.sleep(0.02)
            threading.Thread(target=tick, daemon=True).start()
            used.wait()
        start("early")
    """
    with probe(boot=boot) as server:
        run(server, "start('late')")
        assert "is a thread" in server.command("promote", check=False).stderr
        server.command("kill", 0)
        server.wait_for_full_strength()
        for _ in range(2):
            server.command("promote")
        (server.directory / "early").unlink()
        wait_until((server.directory / "early").exists, "the root's thread to tick")


def test_a_busy_executor_is_an_obstacle_only_until_it_is_idle():
    boot = """
        import concurrent.futures, threading
        executor, done = concurrent.futures.ThreadPoolExecutor(1), threading.Event()
        executor.submit(int).result()
    """
    with probe(boot=boot) as server:
        run(server, "global job; job = executor.submit(done.wait)")
        assert server.command("promote", check=False).returncode != 0
        run(server, "done.set(); job.result()")
        server.command("promote")
        assert run(server, "result = job.done()")


def test_a_connection_of_the_mold_hook_is_shared_and_no_obstacle(redis):
    hooks = f"""
        def after_mold_fork(server, mold):
            global link
            link = __import__("socket").create_connection(("127.0.0.1", {redis.port}))
    """
    ping = "link = __import__('refork_hooks').link; link.send(b'PING\\n'); assert link.recv(9)"
    with probe(hooks=hooks) as server:
        for _ in range(2):
            server.command("promote")
            run(server, ping)
        assert findings(server, "connection") == []


def test_an_adapter_that_fails_is_logged_and_stops_nothing():
    boot = """
        import logging
        class Broken(logging.Handler):
            def flush(self):
                raise RuntimeError("no flush")
        handler = Broken()
    """
    with probe(boot=boot) as server:
        server.command("promote")
        assert "the adapter for logging: RuntimeError: no flush" in server.logs()


def test_an_adapter_leaves_a_version_that_it_does_not_know_alone(redis):
    boot = f"import redis; redis.__version__ = '99.0'; client = redis.Redis(port={redis.port})"
    with probe(boot=boot) as server:
        run(server, "client.ping()")
        assert [each["kind"] for each in obstacles(server)] == ["connection"]


@pytest.mark.parametrize("threads", [1, 3])
def test_a_clean_flask_app_has_no_finding(threads):
    source = """
        import flask
        application = flask.Flask("shop")
        application.secret_key = "test"

        @application.post("/")
        def upload():
            flask.session["seen"] = True
            return flask.render_template_string("{{ n }}", n=len(flask.request.files["f"].read()))
    """
    head = b'--x\r\nContent-Disposition: form-data; name="f"; filename="f"\r\n\r\n'
    body = head + b"a" * 2_000_000 + b"\r\n--x--\r\n"
    headers = {"Content-Type": "multipart/form-data; boundary=x"}
    config, files = {"workers": 1, "threads": threads}, {"shop.py": dedent(source)}
    with Server("shop:application", config, runtime=runtimes.PYTHON, files=files) as server:
        for _ in range(2):
            assert server.post("/", body, headers=headers).text == "2000000"
            server.command("promote")
        assert server.status()["findings"] == []
