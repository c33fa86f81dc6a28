"""concurrent-ruby's executors and timers, and Active Job's `:async` adapter."""

import pytest

from ruby.helpers import RAILS_7, RUBY_APPS, journal, line_of, obstacles, wait_for_note
from support import is_alive, runtimes
from support.steps import open_gate, promote, promote_and_retire

APP = RUBY_APPS / "background.ru"
runtime = pytest.mark.parametrize("runtime", [runtimes.RUBY, RAILS_7], ids=str)
TICK = 'Concurrent::TimerTask.execute(execution_interval: 0.2) { Support.note("tick", $$) }'


def start(serve, runtime, hooks=""):
    config = {"workers": 1, "hooks": "hooks.rb"}
    return serve(APP, config, runtime=runtime, files={"hooks.rb": hooks})


@pytest.mark.parametrize(
    ("runtime", "hook"),
    [(runtimes.RUBY, "after_worker_fork"), (RAILS_7, "after_mold_fork")],
    ids=str,
)
def test_an_executor_is_an_obstacle_only_while_it_is_busy(serve, runtime, hook):
    # That the boot or a hook has used the same pool must not excuse it.
    server = start(serve, runtime, f"{hook} {{ Concurrent::Future.execute {{ 1 }}.value }}")
    assert server.get("/future").json()["value"] == 42
    assert promote(server)["findings"] == []
    assert server.get("/future").json()["value"] == 42
    assert server.get("/busy/task").json()["pending"]
    assert server.command("promote", check=False).returncode != 0
    open_gate(server, "task")
    assert server.get("/await").json()["done"]
    promote(server)


@runtime
def test_a_timer_that_a_request_started_is_an_obstacle_and_a_hooks_is_not(serve, runtime):
    server = start(serve, runtime, f"after_worker_fork {{ {TICK} }}")
    # The first tick starts a thread, and one that is born during a look puts the promotion off.
    wait_for_note(server, f"tick {server.status()['workers'][0]['pid']}")
    assert server.get("/timer").json()["on"]
    said = obstacles(server)
    assert "concurrent-ruby" in said
    assert line_of(APP, "TimerTask.execute") in said
    assert "GET /timer" in said

    assert server.get("/stop_timer").status == 200
    promote(server)
    wait_for_note(server, f"tick {server.get('/scheduled').json()['pid']}")
    assert line_of(APP, "ScheduledTask.execute") in obstacles(server)


def test_a_timer_that_the_boot_started_goes_on_in_the_first_mold(serve):
    hooks = f"after_mold_fork {{ |_, mold| {TICK} if mold.generation.zero? }}"
    server = start(serve, runtimes.RUBY, hooks)
    root = server.status()["mold"]["pid"]
    promote(server)
    promote(server)
    (server.directory / "journal").write_text("")
    wait_for_note(server, f"tick {root}")
    assert set(journal(server)) == {f"tick {root}"}


@runtime
def test_running_and_scheduled_jobs_run_once_across_a_roll(serve, runtime):
    server = start(serve, runtime)
    worker = server.get("/job/scheduled/8").json()["pid"]
    open_gate(server, "scheduled")
    assert promote_and_retire(server)["findings"] == []

    second = server.get("/job/running").json()["pid"]
    server.command("kill", second)
    wait_for_note(server, "ran scheduled")
    server.wait_for_event("worker_exit", pid=worker)
    assert is_alive(second)
    open_gate(server, "running")
    server.wait_for_event("worker_exit", pid=second)

    open_gate(server, "later")
    assert server.get("/job/later/0.1").status == 200
    wait_for_note(server, "ran later")
    server.command("stop")
    assert journal(server) == ["ran scheduled", "ran running", "ran later"]
