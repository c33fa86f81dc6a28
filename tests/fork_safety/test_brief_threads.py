"""An app that starts a thread for each request, and does not wait for it, is reforked."""

import pytest

from support import Load, runtimes, wait_until

WSGI = """
import threading, time

def work():
    time.sleep(0.15)
    with open("done", "a") as file:
        file.write("x")

def application(environ, start_response):
    threading.Thread(target=work, daemon=True).start()
    start_response("200 OK", [])
    return [b"ok"]
"""
RACK = """
run lambda { |_|
  Thread.new { sleep 0.15; File.write("done", "x", mode: "a") }
  [200, {}, ["ok"]]
}
"""


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("runtime", "app", "files"),
    [
        (runtimes.PYTHON, "app:application", {"app.py": WSGI}),
        (runtimes.RUBY, "config.ru", {"config.ru": RACK}),
    ],
    ids=["python", "ruby"],
)
def test_on_default_settings_every_worker_rolls_and_no_work_is_lost(
    serve, runtime, app, files, threads
):
    config = {"workers": 4, "threads": threads, "refork": {"after": "auto"}}
    server = serve(app, config, runtime=runtime, files=files)
    with Load(server.address, "/", pause=0.02) as load:
        server.wait_for_full_strength(generation=1)
    done = server.directory / "done"
    wait_until(lambda: done.stat().st_size >= len(load.results), "the last threads to end")
    assert (done.stat().st_size, server.status()["findings"]) == (len(load.results), [])
