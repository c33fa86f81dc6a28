"""Threads and fibers."""

import contextlib

import pytest

from ruby.helpers import (
    HELLO,
    OLDEST_AND_NEWEST,
    RUBY_APPS,
    begin,
    boot_failure,
    journal,
    wait_for_note,
)
from support import Load, Server, runtimes
from support.steps import open_gate

APP = RUBY_APPS / "process.ru"


@pytest.fixture(scope="module", params=OLDEST_AND_NEWEST, ids=["async1", "async2"])
def fibers(request):
    config = {"workers": 1, "fibers": 50, "timeouts": {"spawn": "4s"}}
    with Server(APP, config, runtime=request.param) as server:
        yield server


@pytest.fixture(scope="module", params=OLDEST_AND_NEWEST, ids=str)
def threads(request):
    with Server(APP, {"workers": 1, "threads": 3}, runtime=request.param) as server:
        yield server


def run_together(server, name, count):
    """Each request waits until all have begun."""
    tags = [f"{name}{number}" for number in range(count)]
    with contextlib.ExitStack() as stack:
        connections = [stack.enter_context(begin(server, f"/wait/{tag}")) for tag in tags]
        for tag in tags:
            wait_for_note(server, f"waiting {tag}")
        for tag in tags:
            open_gate(server, tag)
        answers = [connection.response().json() for connection in connections]
    assert [answer["tag"] for answer in answers] == tags
    assert all(answer["multithread"] for answer in answers)


def test_a_single_request_worker_runs_no_thread_of_ours(serve):
    facts = serve(APP, {"workers": 1}, runtime=runtimes.RUBY).get("/threads").json()
    assert (facts["threads"], facts["scheduler"]) == (1, False)


def test_a_thread_that_the_app_ends_is_replaced(threads):
    for _ in range(4):
        assert threads.get("/end_thread").status == 500
    run_together(threads, "replaced", 3)


def test_threads_stop_for_a_fork_and_start_again(threads):
    with Load(threads.address):
        for _ in range(3):
            threads.command("promote")
    run_together(threads, "reforked", 3)
    assert threads.get("/threads").json()["threads"] == 4
    assert threads.status()["findings"] == []


def test_fibers_wait_together_on_one_thread(fibers):
    run_together(fibers, "together", 50)
    facts = fibers.get("/threads").json()
    assert (facts["threads"], facts["scheduler"]) == (1, True)


def test_a_timeout_stays_inside_its_request(fibers):
    with begin(fibers, "/wait/neighbour") as neighbour:
        wait_for_note(fibers, "waiting neighbour")
        facts = fibers.get("/time_out").json()
        open_gate(fibers, "neighbour")
        assert neighbour.response().json()["pid"] == facts["pid"]
    assert facts["rescued"] == "execution expired"


def test_a_request_that_blocks_the_loop_is_logged_with_its_backtrace(fibers):
    with begin(fibers, "/block_loop/blocker") as blocker:
        fibers.wait_until(lambda _: "block_loop" in str(fibers.events("backtrace")))
        open_gate(fibers, "blocker")
        assert blocker.response().status == 200


def test_the_reactor_is_left_for_a_fork_and_entered_again(fibers):
    with Load(fibers.address):
        for _ in range(3):
            fibers.command("promote")
    run_together(fibers, "reforked", 5)
    assert fibers.status()["findings"] == []


def test_a_fork_does_not_end_the_apps_own_tasks(fibers):
    assert fibers.get("/background_task/chore").status == 200
    refusal = fibers.command("promote", check=False)
    assert refusal.returncode != 0
    assert "async task" in refusal.stderr
    open_gate(fibers, "chore")
    wait_for_note(fibers, "finished chore")
    fibers.command("promote")
    assert journal(fibers).count("finished chore") == 1


def test_fibers_refuse_rails_6(serve):
    files = {"config.ru": f'require "rails/version"\n{HELLO}'}
    assert "needs Rails 7 or later" in boot_failure(serve, config={"fibers": 2}, files=files)


def test_only_a_fiber_pool_gets_fiber_isolation(serve):
    rackup = (
        'require "active_support"\n'
        "run ->(_) { [200, {}, [ActiveSupport::IsolatedExecutionState.isolation_level.to_s]] }"
    )
    config = {"workers": 1, "pools": {"slow": {"paths": ["/slow"], "workers": 1, "fibers": 2}}}
    runtime = runtimes.RUBY.with_libraries("activerecord7")
    server = serve("config.ru", config, runtime=runtime, files={"config.ru": rackup})
    assert (server.get("/slow").text, server.get("/").text) == ("fiber", "thread")
