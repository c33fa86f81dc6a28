"""What a Ruby worker has gained since its fork, and where it says that came from."""

import os
import socket
from pathlib import Path

import pytest

from ruby.helpers import OLDEST_AND_NEWEST, RUBY_APPS, line_of, obstacles, wait_for_note
from support import runtimes
from support.steps import open_gate, promote

APP = RUBY_APPS / "holdings.ru"
MODELS = {"single": {}, "threads": {"threads": 3}, "fibers": {"fibers": 3}}


def start(serve, runtime=runtimes.RUBY, **config):
    return serve(APP, {"workers": 1, **config}, runtime=runtime)


@pytest.fixture
def port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        yield listener.getsockname()[1]


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("runtime", OLDEST_AND_NEWEST, ids=str)
def test_rubys_own_threads_and_descriptors_are_no_obstacle(serve, runtime, model):
    server = serve(RUBY_APPS / "process.ru", {"workers": 1, **MODELS[model]}, runtime=runtime)
    for _ in range(2):
        assert server.get("/harmless_threads").status == 200
        assert server.get("/fork_and_wait").status == 200
        assert promote(server)["findings"] == []


@pytest.mark.parametrize(
    ("runtime", "model"),
    [(runtimes.RUBY, "single"), (runtimes.RUBY, "threads"), (runtimes.RUBY_4, "fibers")],
    ids=str,
)
def test_each_obstacle_comes_with_the_apps_line_and_route(serve, port, runtime, model):
    server = start(serve, runtime, **MODELS[model])
    routes = {
        "helper": "/helper/word",
        "pipe": "/pipe",
        "child": "/child",
        "thread": "/nested_thread",
        "client": f"/client/{port}",
        "pair": "/datagram_pair",
    }
    for path in routes.values():
        assert server.get(f"{path}?secret").status == 200
    said = obstacles(server)
    for thing, path in routes.items():
        assert line_of(APP, f"# the {thing}") in said
        assert f"GET /{path.split('/')[1]}" in said
    assert "net/http" in said
    assert "secret" not in said
    assert server.get("/helper/still").json()["echo"] == "still"


@pytest.mark.parametrize("runtime", OLDEST_AND_NEWEST, ids=str)
def test_garbage_is_no_obstacle(serve, port, runtime):
    server = start(serve, runtime)
    assert server.get(f"/garbage/{port}").status == 200
    assert promote(server)["findings"] == []
    assert not list(server.directory.glob("upload*"))


def test_a_child_of_a_request_neither_stalls_the_threads_nor_dies_of_a_promotion(serve):
    server = start(serve, threads=2, fork_safety={"subprocesses": "keep"})
    facts = server.get("/job/long").json()
    wait_for_note(server, "started long")

    def pipes(pid):
        links = {os.readlink(path) for path in Path(f"/proc/{pid}/fd").iterdir()}
        return {link for link in links if link.startswith("pipe:")}

    assert pipes(facts["pid"]) - pipes(facts["child"])
    promote(server)
    server.wait_for_event("worker_exit", pid=facts["pid"])
    open_gate(server, "long")
    wait_for_note(server, "finished long")


@pytest.mark.parametrize("runtime", OLDEST_AND_NEWEST, ids=str)
def test_a_ractor_works_but_keeps_its_worker_from_promotion(serve, runtime):
    server = start(serve, runtime)
    assert server.get("/ractor").json()["made"] == [0, 2]
    assert "Ractor" in obstacles(server)


def test_a_library_may_alias_a_watched_call(serve, port):
    rackup = f"""
        require "resolv-replace"
        class Thread
          alias plain_initialize initialize
          def initialize(*arguments, &) = plain_initialize(*arguments, &)
        end
        connect = proc {{ TCPSocket.new("127.0.0.1", {port}) }}
        run ->(_) {{ [200, {{}}, [Thread.new(&connect).value.class.name]] }}
    """
    server = serve("config.ru", runtime=runtimes.RUBY, files={"config.ru": rackup})
    assert server.get().text == "TCPSocket"
