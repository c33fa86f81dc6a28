"""`watch`: a save boots the app again."""

import shutil
from pathlib import Path

import pytest

from support import runtimes, wait_until
from support.steps import open_gate, stop

PYTHON = """
import os, time
from words.word import WORD
while os.path.exists("slow") and not os.path.exists("gate.boot"):
    time.sleep(0.01)
open("generated.yml", "w").write(str(time.time()))

def app(environ, start_response):
    start_response("200 OK", [])
    if environ["PATH_INFO"] == "/stream":
        return (time.sleep(0.05) or b"tick" for _ in range(10_000))
    return [WORD.encode()]
"""
RUBY = 'require_relative "words/word"\nrun ->(_) { [200, {}, [WORD]] }\n'
IGNORED = [
    ".venv/lib/module.py",
    "env/lib/module.py",
    "node_modules/a/page.html",
    "log/a.rb",
    "tmp/cache/a.rb",
    "built/a.py",
    "words/local_secrets.py",
    "words/.word.py.swp",
    "development.log",
    "db.sqlite3",
]


@pytest.fixture
def watch(serve):
    def start(config=None, *, word='WORD = "one"', args=("--watch",), **options):
        files = {
            "app.py": PYTHON,
            "words/word.py": word,
            "env/pyvenv.cfg": "",
            ".gitignore": "/built\nlocal_*\n",
            **dict.fromkeys(IGNORED, ""),
        }
        config = {"env": {"PYTHONDONTWRITEBYTECODE": ""}, **(config or {})}
        return serve("app:app", config, runtime=runtimes.PYTHON, files=files, args=args, **options)

    return start


def saves(server):
    return [Path(event["path"]).name for event in server.events("watch") if "path" in event]


def save(server, text, name="words/word.py", how="in place"):
    """Returns once the server has noticed."""
    path, seen = server.directory / name, len(saves(server))
    if how == "by renaming":
        path.with_suffix(".tmp").write_text(text)
        path.with_suffix(".tmp").rename(path)
    else:
        if how == "after a backup":
            path.rename(path.with_suffix(".py~"))
        path.write_text(text)
    wait_until(lambda: len(saves(server)) > seen)


def wait_for_answer(server, text):
    return wait_until(lambda: (got := server.get()) and text in got.text and got, text)


@pytest.mark.parametrize("flags", [["--watch"], ["--watch", "--debug"]], ids=" ".join)
@pytest.mark.parametrize("how", ["in place", "by renaming", "after a backup"])
def test_each_save_is_served_though_its_size_and_second_are_the_same(watch, how, flags):
    server = watch(args=flags)
    for old, word in (("one", "two"), ("two", "six"), ("six", "ten")):
        assert server.get().text == old
        save(server, f'WORD = "{word}"', how=how)
        assert server.get().text != old
        wait_for_answer(server, word)
    assert server.events("warmup") == []
    stop(server)


def test_a_ruby_app(serve):
    files = {"config.ru": RUBY, "words/word.rb": 'WORD = "one"'}
    server = serve("config.ru", {"watch": "on"}, runtime=runtimes.RUBY, files=files)
    save(server, 'WORD = "two"', "words/word.rb", "by renaming")
    assert server.get().text == "two"


def test_a_template_counts(watch):
    server = watch()
    workers = server.worker_pids()
    save(server, "<p>", "words/page.html", "by renaming")
    assert server.get().status == 200
    assert not set(workers) & set(server.worker_pids())


def test_a_request_waits_for_the_new_code(watch):
    server = watch()
    (server.directory / "slow").touch()
    save(server, 'WORD = "two"', how="by renaming")
    with server.raw() as connection:
        connection.send(b"GET / HTTP/1.1\r\nHost: test\r\n\r\n")
        server.wait_until(lambda status: status["queue"]["depth"] == 1)
        open_gate(server, "boot")
        assert connection.response().text == "two"


@pytest.mark.parametrize("at_first", [False, True])
def test_code_that_does_not_boot_is_shown_until_the_next_save(watch, at_first):
    broken = 'raise ValueError("<b>no word</b>")'
    server = watch(word=broken, wait=False) if at_first else watch()
    if not at_first:
        save(server, broken, how="by renaming")
    for _ in range(2):
        response = server.get()
        assert (response.status, "<b>no word</b>" in response.text) == (500, True)
        assert response.headers["content-type"].startswith("text/plain")
    save(server, 'WORD = "two"', how="by renaming")
    assert server.get().text == "two"


def test_a_broken_config_is_shown_and_a_broken_server_stops(watch):
    server = watch()
    server.configure({"workers": "many"})
    assert wait_for_answer(server, "workers").status == 500
    stop(server)


def test_what_is_no_source_of_the_apps_is_ignored(watch):
    server = watch()
    for name in IGNORED:
        (server.directory / name).write_text("changed")
    save(server, 'WORD = "two"', how="by renaming")
    assert server.get().text == "two"
    assert set(saves(server)) == {"word.py"}


def test_a_directory_that_is_made_anew_is_watched(watch):
    server = watch()
    shutil.rmtree(server.directory / "words")
    wait_for_answer(server, "No module named")
    (server.directory / "words").mkdir()
    for word in ("two", "six"):
        (server.directory / "words/word.py").write_text(f'WORD = "{word}"')
        wait_for_answer(server, word)


def test_listed_paths_take_the_place_of_the_directory(watch):
    server = watch({"watch": ["words", "db.sqlite3"]}, args=())
    (server.directory / "app.py").write_text(PYTHON + "\n")
    save(server, "rows", "db.sqlite3", "by renaming")
    assert set(saves(server)) == {"db.sqlite3"}


def test_an_endless_stream_does_not_hold_a_save_up(watch):
    server = watch({"timeouts": {"shutdown": "1h"}})
    with server.raw() as stream:
        stream.send(b"GET /stream HTTP/1.1\r\nHost: test\r\n\r\n")
        server.wait_until(lambda status: any(it["running"] for it in status["workers"]))
        save(server, 'WORD = "two"', how="by renaming")
        assert server.get().text == "two"
