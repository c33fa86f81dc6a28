"""A refork replaces only workers that would lose nothing."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from fork_safety.promotions import running_request, wait_at_gate, wait_for_arrival
from support import runtimes
from support.python_apps import lines, probe, run
from support.steps import open_gate

BOOT = """
    import fcntl, queue, subprocess, threading, time
    held = {}

    def work():
        while not os.path.exists("gate.done"):
            time.sleep(0.01)
        with open("done", "a") as file:
            file.write("done\\n")

    def start_thread():
        threading.Thread(target=work, daemon=True).start()

    def start_child():
        held["child"] = subprocess.Popen("until [ -e gate.done ]; do sleep 0.05; done", shell=True)

    def take_lock():
        held["lock"] = open("leader.lock", "a")
        fcntl.flock(held["lock"], fcntl.LOCK_EX)
"""
PINS = {"start_thread()": "thread", "start_child()": "child", "take_lock()": "lock"}
RACK = """
require "active_job"
ActiveJob::Base.queue_adapter = :async
ActiveJob::Base.logger = nil
WORK = -> { sleep 0.01 until File.exist?("gate.done"); File.write("done", "done\\n", mode: "a") }
class Job < ActiveJob::Base
  def perform = File.exist?("gate.done") ? WORK.call : retry_job(wait: 0.2)
end
run ->(env) { eval(env["rack.input"].read); [200, {}, [Process.pid.to_s]] }
"""
ASGI = """
import asyncio, os

async def work():
    for _ in range(6000):
        if os.path.exists("gate.done"):
            return open("done", "a").write("done\\n")
        await asyncio.sleep(0.01)

async def app(scope, receive, send):
    if scope["type"] == "http":
        eval((await receive())["body"] or "None")
        await send({"type": "http.response.start", "status": 200})
        await send({"type": "http.response.body", "body": b"%d" % os.getpid()})
"""


def pinned(server):
    return {
        each["pid"]: each["pinned_by"] for each in server.status()["workers"] if each["pinned_by"]
    }


def refork_around(server, pid):
    """Reforks from another worker, if that one is unfit. It must keep its place, and no other."""
    if server.command("promote", check=False).returncode:
        server.command("promote")
    status = server.status()
    assert sorted(worker["generation"] for worker in status["workers"]) == [0, 1]
    assert (list(pinned(server)), status["other_workers"]) == ([pid], [])


@pytest.mark.parametrize("code", PINS)
def test_a_worker_keeps_its_place_until_it_is_free(code):
    with probe({"workers": 2}, boot=BOOT) as server:
        pid = run(server, f"{code}; result = os.getpid()")
        refork_around(server, pid)
        assert PINS[code] in pinned(server)[pid]
        open_gate(server, "done")
        with running_request(server, "one", "held.pop('lock', None)"):
            run(server, "held.pop('lock', None)")
        assert server.wait_for_event("worker_exit", pid=pid)["reason"] == "roll"
        server.wait_for_full_strength(generation=1)
        assert lines(server, "done") == ["done"] * (code == "start_thread()")


@pytest.mark.parametrize(
    ("app", "runtime", "code"),
    [
        ("config.ru", runtimes.RUBY, "Thread.new { WORK.call }"),
        ("config.ru", runtimes.RUBY, "Job.set(wait: 0.2).perform_later"),
        ("app:app", runtimes.PYTHON, "asyncio.ensure_future(work())"),
    ],
    ids=["ruby-thread", "active-job", "asgi-task"],
)
def test_background_work_is_done_once_by_the_worker_that_took_it(serve, app, runtime, code):
    files = {"config.ru": RACK, "app.py": ASGI}
    config = {"refork": {"probation": "0s"}, "timeouts": {"spawn": "3s"}}
    server = serve(app, config, runtime=runtime, files=files)
    pid = int(server.post("/", code.encode()).text)
    refork_around(server, pid)
    open_gate(server, "done")
    server.wait_for_event("worker_exit", pid=pid)
    assert lines(server, "done") == ["done"]


def test_a_worker_that_its_last_request_pins_gets_its_place_back():
    code = f"{wait_at_gate('late')}start_thread(); result = os.getpid()"
    with probe({"workers": 2}, boot=BOOT) as server, ThreadPoolExecutor(2) as background:
        late = background.submit(run, server, code)
        wait_for_arrival(server, "late")
        run(server, "")
        promotion = background.submit(server.command, "promote")
        server.wait_until(lambda it: [each for each in it["other_workers"] if each["running"]])
        open_gate(server, "late")
        promotion.result()
        assert list(pinned(server)) == [late.result()]
        assert len(server.status()["workers"]) == 2
        server.wait_until(lambda status: not status["other_workers"])


def test_a_thread_that_only_waits_for_work_pins_nothing_and_delays_no_exit():
    with probe({"workers": 2}, boot=BOOT) as server:
        run(server, "threading.Thread(target=queue.Queue().get, daemon=True).start()")
        assert server.command("promote", check=False).returncode
        server.command("promote")
        assert [worker["generation"] for worker in server.status()["workers"]] == [1, 1]
        assert server.events("finishing") == []


def test_what_before_fork_ends_pins_nothing():
    hooks = """
        def before_fork(server):
            if child := __import__("probe").scope["held"].pop("child", None):
                child.kill(), child.wait()
    """
    with probe({"workers": 2}, boot=BOOT, hooks=hooks) as server:
        with running_request(server, "one", "start_child()"):
            run(server, "start_child()")
        server.command("promote")
        assert [worker["generation"] for worker in server.status()["workers"]] == [1, 1]


def test_a_thread_that_happens_to_end_during_a_promotion_excuses_none_of_its_like():
    boot = f"""{BOOT}
    def job(is_brief):
        if not is_brief:
            return work()
        with __import__("refork").prevent_fork():
            time.sleep(2)

    def start_job(is_brief):
        threading.Thread(target=job, args=[is_brief], daemon=True).start()
    """
    with probe({"workers": 2}, boot=boot) as server:
        with running_request(server, "one", "start_job(False)"):
            for code in ("", "", "start_job(True)"):
                run(server, code)
        server.command("promote")
        assert len(pinned(server)) == 1
        open_gate(server, "done")
        server.wait_for_full_strength(generation=1)
        assert lines(server, "done") == ["done"]


@pytest.mark.parametrize("command", ["reload", "kill"])
def test_a_reload_or_a_command_retires_a_pinned_worker(command):
    with probe({"workers": 2}, boot=BOOT) as server:
        pid = run(server, "take_lock(); result = os.getpid()")
        refork_around(server, pid)
        server.command(command, *[f"pid:{pid}"] * (command == "kill"))
        server.wait_for_event("worker_exit", pid=pid)


def test_memory_that_only_its_molds_exit_made_private_does_not_count_against_it():
    boot = f"{BOOT}\n    ballast = b'x' * (100 << 20)\n"
    config = {"workers": 2, "limits": {"worker_memory": "50MiB"}, "refork": {"probation": "0s"}}
    with probe(config, boot=boot) as server:
        with running_request(server, "one", "take_lock()"):
            for _ in range(3):
                run(server, "globals().pop('ballast', None)")
        server.command("promote")
        (pid,) = pinned(server)
        server.wait_until(lambda it: any(w["private_bytes"] > 100 << 20 for w in it["workers"]))
        server.command("promote")
        assert (list(pinned(server)), server.events("worker_memory")) == ([pid], [])
