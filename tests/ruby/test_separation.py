"""Each fork has its own file positions, unlinked files, datagram sockets and random numbers."""

import socket

import pytest

from ruby.helpers import OLDEST_AND_NEWEST, RUBY_APPS
from support import runtimes, wait_until
from support.steps import promote

runtime = pytest.mark.parametrize("runtime", OLDEST_AND_NEWEST, ids=str)


def start(serve, runtime=runtimes.RUBY):
    files = {"data": "abcdefgh"}
    return serve(RUBY_APPS / "holdings.ru", {"workers": 1}, runtime=runtime, files=files)


def ask_two_forks(server, *paths):
    """Reforks. Returns what a worker of the new mold answers, and then its replacement."""
    promote(server)
    first = server.get(paths[0]).json()
    server.command("kill", first["pid"])
    wait_until(lambda: server.get().json()["pid"] != first["pid"], "another worker")
    return first, server.get(paths[-1]).json()


@runtime
def test_each_fork_reads_on_from_where_the_worker_was(serve, runtime):
    server = start(serve, runtime)
    assert server.get("/read").json()["read"] == "a"
    assert [facts["read"] for facts in ask_two_forks(server, "/read")] == ["b", "b"]


def test_a_file_that_was_opened_again_is_not_taken_for_the_boots(serve):
    server = start(serve)
    assert server.get("/reopen").status == 200
    assert [facts["read"] for facts in ask_two_forks(server, "/read_reopened")] == ["a", "a"]


def test_a_file_that_the_boot_opened_stays_shared(serve):
    server = start(serve)
    assert server.get("/log/one").status == 200
    ask_two_forks(server, "/log/two", "/log/three")
    assert (server.directory / "boot.log").read_text() == "onetwothree"


@runtime
def test_each_fork_has_its_own_copy_of_an_unlinked_file(serve, runtime):
    server = start(serve, runtime)
    assert server.get("/scratch/warm").json()["text"] == "warm"
    answers = ask_two_forks(server, "/scratch/longer", "/scratch/short")
    assert [facts["text"] for facts in answers] == ["warmlonger", "warmshort"]


@runtime
def test_each_fork_has_its_own_datagram_socket(serve, runtime):
    server = start(serve, runtime)
    with socket.socket(type=socket.SOCK_DGRAM) as peer:
        peer.bind(("127.0.0.1", 0))
        peer.settimeout(30)
        path = f"/datagram/{peer.getsockname()[1]}"
        answers = [server.get(path).json(), *ask_two_forks(server, path)]
        assert [peer.recv(99) for _ in answers] == [b"hello"] * 3
    assert len({facts["inode"] for facts in answers}) == 3


@runtime
def test_only_generators_without_a_seed_are_reseeded(serve, runtime):
    server = start(serve, runtime)
    warm = server.get("/roll_dice").json()
    first, second = ask_two_forks(server, "/roll_dice")
    assert first["unseeded"] != second["unseeded"]
    assert first["seeded"] == second["seeded"] != warm["seeded"]
