"""Promotions: what carries over, and what stands in their way."""

import itertools
import operator
import os
import socket
from collections import Counter
from pathlib import Path

import pytest

from support import Load, wait_until
from support.conformance import MODES, AppServer


def refusal(server):
    result = server.command("promote", check=False)
    assert result.returncode != 0
    return result.stderr


def test_warm_state_carries_over(server):
    served = server.facts()["served"]
    generation = server.status()["generation"]
    server.command("promote")
    facts = server.facts()
    assert (facts["generation"], facts["served"]) == (generation + 1, served + 1)


def test_a_failing_before_fork_calls_the_promotion_off(server):
    pid = server.facts()["pid"]
    server.plant("before_fork", "raise")
    try:
        assert "planted failure in before_fork" in refusal(server)
    finally:
        server.mend("before_fork")
    # The app has `after_worker_fork` too, which may start what the hook has stopped.
    assert server.facts()["pid"] != pid
    assert server.exit_reason(pid) == "before_fork"
    server.command("promote")


def test_a_marked_worker_is_never_promoted(server):
    pid = server.facts("/mark")["pid"]
    server.wait_for_rest()
    assert "planted mark" in refusal(server)
    assert server.facts()["pid"] == pid
    server.command("kill", pid)
    server.wait_for_rest()
    server.command("promote")


def test_a_connection_blocks_promotion_unless_it_is_severed_in_silence(start):
    with (
        socket.create_server(("127.0.0.1", 0)) as severed,
        socket.create_server(("127.0.0.1", 0)) as refused,
    ):
        ports = severed.getsockname()[1], refused.getsockname()[1]
        server = start({"fork_safety": {"peers": {str(ports[0]): "sever"}}})
        server.facts(f"/connect?port={ports[0]}")
        server.command("promote")
        with severed.accept()[0] as peer:
            peer.settimeout(60)
            assert peer.recv(1) == b""
        pid = server.facts(f"/connect?port={ports[1]}")["pid"]
        assert f"127.0.0.1:{ports[1]}" in refusal(server)
        assert server.facts()["pid"] != pid


def test_each_fork_gets_its_own_files_and_datagram_sockets(start):
    server = start()
    (server.state / "letters").write_text("bcd")
    with socket.socket(type=socket.SOCK_DGRAM) as collector:
        collector.bind(("127.0.0.1", 0))
        collector.settimeout(60)
        report = f"/report?port={collector.getsockname()[1]}"
        for target in ("/open", "/step", report):
            server.facts(target)
        server.command("promote")
        for _ in range(2):
            server.facts(report)
            server.command("kill", server.facts("/step")["pid"])
        assert len({collector.recvfrom(1)[1] for _ in range(3)}) == 3
    assert [entry.detail for entry in server.journal("stepped")] == ["ab", "abc", "abc"]


def test_each_fork_opens_a_directory_for_itself(start):
    server = start()
    server.facts("/directory")
    server.command("promote")
    status = server.wait_for_rest(1)
    server.facts("/directory?lock=1")
    holders = [status["mold"]["pid"], status["workers"][0]["pid"]]
    details = [Path(f"/proc/{pid}/fdinfo").iterdir() for pid in holders]
    assert [any("FLOCK" in each.read_text() for each in one) for one in details] == [False, True]


def test_a_datagram_socket_that_others_know_by_its_port_stops_a_promotion(start):
    server = start()
    low = int(Path("/proc/sys/net/ipv4/ip_local_port_range").read_text().split()[0])
    server.facts(f"/listen?port={low - 1 - server.pid % 10_000}")
    assert "datagram socket" in refusal(server)


def test_a_thread_stops_a_promotion_and_gets_a_short_grace_at_the_exit(start):
    server = start()
    endless, short = server.send("/thread"), server.send("/thread")
    assert (endless.status(), short.status()) == (200, 200)
    assert "thread" in refusal(server)
    server.command("kill", short.pid)
    server.wait_for_event("finishing", pid=short.pid)
    short.open_gate()
    assert server.wait_for_event("worker_exit", pid=short.pid)["status"] == "status 0"
    assert (len(short.noted("worked")), endless.noted("worked")) == (1, [])


def test_a_guard_holds_a_promotion_off_for_a_bounded_time(start):
    server = start()
    guard = server.send("/guard")
    assert guard.status() == 200
    refusal(server)
    assert server.facts()["pid"] == guard.pid
    assert not server.journal("after_mold_fork", generation=1)
    guard.open_gate()
    server.command("promote")


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_many_generations_lose_nothing_and_gain_nothing(mode):
    # A mold forks in the same way in every mode, so once is enough for the long run.
    last = 100 if mode.concurrency == 1 else 15

    def post(client, number):
        response = client.post(f"/?tag={number}", b"x")
        return response.json() if response.status == 200 else response

    def count_descriptors(generation):
        status = server.wait_for_rest(generation)
        pids = [status["mold"]["pid"], *(worker["pid"] for worker in status["workers"])]
        return [len(os.listdir(f"/proc/{pid}/fd")) for pid in (server.pid, *pids)]

    with AppServer(mode, {"refork": {"after": [3] * last + ["stop"]}}) as server:
        early = count_descriptors(0)
        with Load(server.address, post, clients=3, pause=0.025) as load:
            server.wait_for_full_strength(generation=last, timeout=240)
            load.wait_for(10)
        # The monitor may not have closed the last client's connection yet.
        wait_until(lambda: all(map(operator.le, count_descriptors(last), early)), f"{early} fds")
        runs = Counter(entry.detail for entry in server.journal("ran"))
        assert not server.events("undone")

    assert runs == {str(number): 1 for number in load.results}
    answers = list(load.results.values())
    least_served = [
        min(facts["served"] for facts in answers if facts["generation"] == generation)
        for generation in range(last + 1)
    ]
    assert all(later >= earlier + 3 for earlier, later in itertools.pairwise(least_served))
    assert len({facts["depth"] for facts in answers}) == 1


@pytest.mark.parametrize("mode", MODES, ids=str)
def test_a_mark_is_blamed_on_its_own_request_among_many(mode):
    with AppServer(mode, {"workers": 1}) as server:
        with Load(server.address, "/", clients=8) as load:
            load.wait_for(200)
            server.facts("/mark")
            load.wait_for(20)
        assert "(on POST /mark)" in refusal(server)
