"""An app that starts a thread or a process for each request, and waits for none, is reforked."""

import pytest

from support import Load, runtimes, wait_until

WSGI = """
import multiprocessing, subprocess, threading, time

def work():
    time.sleep(0.15)
    with open("done", "a") as file:
        file.write("x")

def application(environ, start_response):
    %s
    start_response("200 OK", [])
    return [b"ok"]
"""
RACK = """
def work = sleep(0.15) && File.write("done", "x", mode: "a")
run lambda { |_|
  %s
  [200, {}, ["ok"]]
}
"""
THREAD = "threading.Thread(target=work, daemon=True).start()"


@pytest.mark.parametrize(
    ("runtime", "start", "threads"),
    [
        (runtimes.PYTHON, THREAD, 1),
        (runtimes.PYTHON, THREAD, 3),
        (runtimes.PYTHON, "subprocess.Popen('printf x >> done', shell=True)", 1),
        (runtimes.PYTHON, "multiprocessing.Process(target=work).start()", 1),
        (runtimes.RUBY, "Thread.new { work }", 1),
        (runtimes.RUBY, "Thread.new { work }", 3),
        (runtimes.RUBY, "Process.detach(fork { work; exit! })", 1),
    ],
    ids=str,
)
def test_on_default_settings_every_worker_rolls_and_no_work_is_lost(serve, runtime, start, threads):
    app, files = "app:application", {"app.py": WSGI % start}
    if runtime is runtimes.RUBY:
        app, files = "config.ru", {"config.ru": RACK % start}
    config = {"workers": 4, "threads": threads, "refork": {"after": "auto"}}
    server = serve(app, config, runtime=runtime, files=files)
    with Load(server.address, "/", clients=2, pause=0.02) as load:
        server.wait_for_full_strength(generation=1)
    done = server.directory / "done"
    wait_until(lambda: done.stat().st_size >= len(load.results), "the last work to end")
    assert done.stat().st_size == len(load.results)
