"""A job's program starts in a fork as it would alone, or else by itself."""

import json
import signal
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from jobs.job_steps import lines, running
from support import Runtime, runtimes
from support.steps import stop

RUBY_JOB = """
require "json"
trap("TERM") { exit 0 }
at_exit { File.write("ends", "end\\n", mode: "a") }
facts = { shared: defined?(BOOTED) ? true : false, arguments: ARGV, main: __FILE__ == $0,
          hup: trap("HUP", "DEFAULT"), word: ENV["WORD"] }
File.write("facts", JSON.generate(facts) + "\\n", mode: "a")
sleep
"""
PYTHON_JOB = """
import atexit, json, os, signal, sys, time
signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
atexit.register(lambda: print("end", file=open("ends", "a"), flush=True))
hup = "DEFAULT" if signal.getsignal(signal.SIGHUP) == signal.SIG_DFL else "other"
facts = dict(shared="app" in sys.modules, arguments=sys.argv[1:], main=__name__ == "__main__",
             hup=hup, word=os.environ.get("WORD"))
print(json.dumps(facts), file=open("facts", "a"), flush=True)
time.sleep(600)
"""


@dataclass(frozen=True)
class Language:
    name: str
    runtime: Runtime = field(repr=False)
    app: str
    source: str
    code: str = field(repr=False)
    job: str
    job_code: str = field(repr=False)
    thread: str
    looks: str
    fails: str

    def __str__(self):
        return self.name

    def start(self, serve, run=None, *, boot="", job="", config=None):
        config = {"jobs": {"work": run or f"{self.name} {self.job}"}, **(config or {})}
        files = {self.source: f"{boot}\n{self.code}", self.job: job + self.job_code}
        return serve(self.app, config, runtime=self.runtime, files=files)


RUBY = Language(
    "ruby", runtimes.RUBY, "config.ru", "config.ru",
    'BOOTED = true\nrun ->(_) { [200, {}, ["up"]] }\n',
    "job.rb", RUBY_JOB,
    "Thread.new { sleep }", 'IS_JOB = $0.end_with?("job.rb")', 'raise "no queue"',
)  # fmt: skip
PYTHON = Language(
    "python", runtimes.PYTHON, "app:application", "app.py",
    'def application(_, start):\n    start("200 OK", [])\n    return [b"up"]\n',
    "job.py", PYTHON_JOB,
    "import threading, time; threading.Thread(target=time.sleep, args=[600], daemon=True).start()",
    'import sys; IS_JOB = "job" in sys.argv[0]', 'raise OSError("no queue")',
)  # fmt: skip
pytestmark = pytest.mark.parametrize("language", [RUBY, PYTHON], ids=str)


def facts(server):
    return json.loads(lines(server, "facts")[0])


def test_a_fork_has_its_own_arguments_signals_title_and_end(serve, language):
    run = f"{language.name} {language.job} 'two words' '' --queue=$WORD"
    server = language.start(serve, run, config={"env": {"WORD": "café"}})
    arguments = ["two words", "", "--queue=café"]
    alone = {"arguments": arguments, "main": True, "hup": "DEFAULT", "word": "café"}
    assert facts(server) == {"shared": True, **alone}
    [job] = running(server)
    assert f"{language.job} two words" in Path(f"/proc/{job['pid']}/cmdline").read_text()
    stop(server)
    assert lines(server, "ends") == ["end"]


def test_its_own_variables_make_it_start_by_itself(serve, language):
    server = language.start(serve, f"WORD=own {language.name} {language.job}")
    assert facts(server).items() >= {"shared": False, "word": "own", "hup": "DEFAULT"}.items()
    assert server.wait_for_event("job_apart", job="work")
    stop(server)
    assert lines(server, "ends") == ["end"]


def test_a_thread_that_a_fork_would_lack_makes_it_start_by_itself(serve, language):
    server = language.start(serve, boot=language.thread)
    assert not facts(server)["shared"]
    assert "thread" in server.wait_for_event("job_apart", job="work")["message"]


def test_an_app_that_looks_for_the_program_while_it_loads_is_booted_again(serve, language):
    server = language.start(serve, boot=language.looks)
    assert not facts(server)["shared"]
    assert f"{language.source}:1 looks" in server.wait_for_event("job_apart")["message"]


def test_an_error_is_shown_and_the_web_workers_serve_on(serve, language):
    server = language.start(serve, job=language.fails)
    workers = server.worker_pids()
    [job] = server.wait_until(lambda status: status["jobs"][0]["restarts"] > 2 and status["jobs"])
    assert "no queue" in job["error"]
    assert "no queue" in server.command("status").stdout
    assert (server.get().text, server.worker_pids()) == ("up", workers)


def test_a_fork_does_not_outlive_a_killed_monitor(serve, language):
    server = language.start(serve)
    facts(server)
    server.signal(signal.SIGKILL)
    server.close()  # It fails if any process stays.
