"""A Ruby process that exits finishes its work, and leaves alone what others have inherited."""

import pytest

from ruby.helpers import OLDEST_AND_NEWEST, RUBY_APPS, journal, wait_for_note
from support import is_alive, runtimes, wait_until
from support.steps import open_gate, promote

FROM_THE_BOOT = ("tree/branch/leaf", "tree", "empty", "file", "by_pathname")
runtime = pytest.mark.parametrize("runtime", OLDEST_AND_NEWEST, ids=str)


def start(serve, runtime=runtimes.RUBY, files=None, **config):
    return serve(RUBY_APPS / "exiting.ru", {"workers": 1, **config}, runtime=runtime, files=files)


def roll(server):
    """Reforks, and waits until the old worker has exited."""
    (worker,) = server.worker_pids()
    promote(server)
    server.wait_for_event("worker_exit", pid=worker)
    return worker


def stop(server):
    server.command("stop")
    server.wait_for_exit()


def left(server, *names):
    return [name for name in names if (server.directory / name).exists()]


@runtime
def test_exit_handlers_run_but_what_the_boot_made_lasts_as_long_as_the_lineage(serve, runtime):
    server = start(serve, runtime)
    helper = server.get("/helper").json()["helper"]
    for _ in range(2):
        assert f"handled {roll(server)}" in journal(server)
    assert left(server, *FROM_THE_BOOT) == list(FROM_THE_BOOT)
    assert is_alive(helper)
    stop(server)
    assert left(server, *FROM_THE_BOOT) == []
    wait_until(lambda: not is_alive(helper), "the helper to end")


def test_a_worker_cleans_up_what_is_its_own_and_its_hook_is_not_guarded(serve):
    hooks = 'before_worker_exit { FileUtils.rm_f("for_hook") }'
    server = start(serve, hooks="hooks.rb", files={"hooks.rb": hooks})
    facts = server.get("/own").json()
    server.command("kill", facts["pid"])
    server.wait_for_event("worker_exit", pid=facts["pid"])
    assert left(server, "own", "for_hook", "file") == ["file"]
    assert not is_alive(facts["child"])


@runtime
def test_a_kept_tempfile_outlives_its_maker_and_a_fork_that_unlinks_it(serve, runtime):
    server = start(serve, runtime)
    path = server.get("/tempfile").json()["path"]
    roll(server)
    assert server.get("/tempfile").json()["text"] == "kept"
    assert server.get("/unlink_tempfile").status == 200
    assert left(server, path) == [path]
    stop(server)
    assert left(server, path) == []


@runtime
def test_a_tempfile_that_no_fork_holds_goes_with_its_worker(serve, runtime):
    server = start(serve, runtime)
    facts = server.get("/tempfile").json()
    server.command("kill", facts["pid"])
    server.wait_for_event("worker_exit", pid=facts["pid"])
    assert left(server, facts["path"]) == []


@runtime
def test_the_finalizer_of_an_inherited_object_removes_nothing(serve, runtime):
    server = start(serve, runtime)
    assert server.get("/workspace").status == 200
    assert f"finalized {roll(server)}" in journal(server)
    fork = server.get("/drop_workspace").json()["pid"]
    wait_for_note(server, f"finalized {fork}")
    assert left(server, "workspace") == ["workspace"]
    stop(server)
    assert left(server, "workspace") == []


@pytest.mark.parametrize("model", [{}, {"threads": 2}, {"fibers": 2}], ids=str)
def test_background_work_gets_a_grace_and_no_more(serve, model):
    hooks = 'before_worker_exit { Support.note("leaving") }'
    server = start(serve, hooks="hooks.rb", files={"hooks.rb": hooks}, **model)
    assert server.get("/chore/endless").status == 200
    worker = server.get("/chore/brief").json()["pid"]
    server.command("kill", worker)
    wait_until(lambda: server.get().json()["pid"] != worker, "another worker")
    open_gate(server, "brief")
    assert server.wait_for_event("worker_exit", pid=worker)["status"] == "status 0"
    assert {"finished brief", "leaving", f"handled {worker}"} <= set(journal(server))
