"""What a fork of a Ruby process would lose, repeat or share."""

import signal
import subprocess
from pathlib import Path

import pytest

from ruby.helpers import HELLO, OLDEST_AND_NEWEST, RUBY_APPS, journal
from support import binary, runtimes
from support.steps import open_gate

APP = RUBY_APPS / "process.ru"


def start(serve, runtime=runtimes.RUBY, **config):
    return serve(APP, {"workers": 1, **config}, runtime=runtime)


@pytest.mark.parametrize("runtime", OLDEST_AND_NEWEST, ids=str)
def test_only_threads_that_stay_lost_stop_a_promotion(serve, runtime):
    server = start(serve, runtime)
    assert server.get("/harmless_threads").status == 200
    server.command("promote")
    assert server.status()["findings"] == []

    for route in ("harmless_threads", "named_thread", "native_thread"):
        assert server.get(f"/{route}").status == 200
    assert server.command("promote", check=False).returncode != 0
    findings = {finding["subject"]: finding for finding in server.status()["findings"]}
    assert set(findings) == {"poller", "cruncher"}
    assert "process.ru:" in findings["poller"]["detail"]


@pytest.mark.parametrize("runtime", OLDEST_AND_NEWEST, ids=str)
def test_a_librarys_fork_callback_runs_only_in_the_processes_that_stay(serve, runtime):
    library = """
        Process.singleton_class.prepend(Module.new do
          def _fork = super.tap { |pid| File.write("journal", "#{$$}\\n", mode: "a") if pid.zero? }
        end)
    """
    files = {"config.ru": library + HELLO}
    server = serve("config.ru", {"workers": 2}, runtime=runtime, files=files)
    server.wait_for_full_strength()
    assert sorted(map(int, journal(server))) == sorted(server.worker_pids())


def test_check_names_held_locks(tmp_path):
    command = [binary(), "check", APP, "--set", f"interpreter={runtimes.RUBY.interpreter}"]
    result = subprocess.run(
        [*command, "--url", "/hold_locks"],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=120,
        check=False,
    )
    assert "LEDGER_LOCK" in result.stdout, result.stderr
    assert "CACHE_LOCK" in result.stdout


def test_prevent_fork_holds_a_promotion_back_until_its_block_ends(serve):
    server = start(serve, timeouts={"spawn": "4s"})
    worker = server.get("/guard/held").json()["pid"]
    refusal = server.command("promote", check=False)
    assert refusal.returncode != 0
    assert "prevent_fork" in refusal.stderr
    assert server.get().json()["pid"] == worker
    open_gate(server, "held")
    server.command("promote")
    assert server.get("/guard/held").json()["pid"] != worker


def test_a_marked_worker_says_where_it_was_marked(serve):
    server = start(serve)
    assert server.get("/mark").status == 200
    refusal = server.command("promote", check=False)
    assert refusal.returncode != 0
    assert "process.ru:" in refusal.stderr


def test_buffered_output_is_written_once(serve):
    server = start(serve)
    assert server.get("/buffer").status == 200
    server.command("promote")
    server.command("stop")
    assert (server.directory / "buffered").read_text() == "once\n"


@pytest.mark.parametrize("model", [{}, {"threads": 2}], ids=["single", "threads"])
def test_a_process_that_the_app_forks_is_its_own(serve, model):
    server = start(serve, **model)
    (worker,) = server.worker_pids()
    assert server.get("/fork_and_term").json()["signal"] == signal.SIGTERM
    assert server.get("/fork_and_exit").json()["status"] == 7
    assert server.get("/fork_and_return").json() == {
        "pid": worker,
        "from": "parent",
        "reaped": True,
    }
    assert server.worker_pids() == [worker]


def test_exit_in_a_request_fails_it_and_replaces_the_worker(serve):
    server = start(serve)
    (worker,) = server.worker_pids()
    assert server.get("/quit").status == 500
    server.wait_for_event("worker_exit", pid=worker)
    assert server.get().json()["pid"] != worker


def test_titles_show_role_and_generation(serve):
    server = start(serve)
    server.command("promote")
    status = server.status()
    for process, title in [(status["mold"], "mold"), (status["workers"][0], "worker 0")]:
        command_line = Path(f"/proc/{process['pid']}/cmdline").read_text()
        assert command_line.startswith(f"refork {title} gen 1")
