"""Clients that are slow, half-closed or gone. Each server has a single worker."""

import os

import pytest

from support import connections, wait_until
from support.http_app import BLOCK, MIB, block, blocks, request, start_stream


def test_slow_senders_hold_no_worker(shared, keep):
    sent = request("/echo", method="POST", body=os.urandom(MIB))
    senders = {cut: keep(shared.raw()) for cut in (0, 10, 100, MIB)}
    for cut, sender in senders.items():
        sender.send(sent[:cut])
    assert shared.get().status == 200
    for cut, sender in senders.items():
        sender.send(sent[cut:])
        assert sender.response().body == sent[-MIB:]


def test_a_slow_reader_holds_no_worker_and_its_spool_goes_when_read(shared):
    with shared.ask("/blocks?count=512") as reader:
        shared.wait_for_call("/blocks?count=512")
        assert shared.get().status == 200
        assert sum(shared.spool_files()) > 16 * MIB
        assert reader.response().body == blocks(512)
        wait_until(lambda: not shared.spool_files(), "the spool to empty")


def test_a_file_waits_for_a_slow_reader_without_a_copy(shared):
    content = os.urandom(MIB) * 16
    (shared.directory / "large").write_bytes(content)
    with shared.ask("/file?name=large") as reader:
        shared.wait_for_call("/file?name=large")
        assert shared.get().status == 200
        assert shared.spool_files() == []
        assert reader.response().body == content


def test_backpressure_bounds_the_spool_of_a_long_stream(start):
    server = start({"limits": {"response_buffer": "2MiB"}})
    count = 1024
    with server.client() as client, client.stream("GET", f"/blocks?count={count}") as response:
        wait_until(lambda: sum(server.spool_files()) > MIB, "the buffer to fill")
        for received in range(count):
            assert response.read(BLOCK) == block(received)
            assert sum(server.spool_files()) < 3 * MIB
            if received == 64:
                assert server.blocks_made() < count
        assert response.read() == b""


def test_a_half_closed_client_gets_every_response(shared):
    with shared.raw() as connection:
        connection.send(request("/hold?gate=half") + request("/blocks?count=2") + request("/echo"))
        connection.half_close()
        shared.wait_for_call("/hold?gate=half")
        assert connection.read(1) == b"H"
        shared.open_gate("half")
        assert connection.read_until(b"released").startswith(b"TTP/1.1 200 OK\r\n")
        assert connection.response().body == blocks(2)
        assert connection.response().status == 200
        assert connection.read_to_end() == b""


def test_a_client_that_half_closes_during_a_stream_gets_the_rest(shared):
    with start_stream(shared.ask("/events?gate=rest")) as connection:
        connection.half_close()
        assert connection.read(1) == b"0"
        shared.open_gate("rest")
        assert [connection.chunk(), connection.chunk()] == [b"last\n", b""]


@pytest.mark.parametrize("listen", ["127.0.0.1:0", "unix:app.sock"])
def test_the_queue_drops_a_client_that_has_gone_and_keeps_a_half_closed_one(start, keep, listen):
    server = start({"listen": [listen]})
    keep(server.ask("/hold?gate=busy"))
    server.wait_for_call("/hold?gate=busy")
    gone, staying = keep(server.ask("/?gone")), keep(server.ask("/?staying"))
    server.wait_until(lambda status: status["queue"]["depth"] == 2)
    staying.half_close()
    gone.close()
    server.wait_until(lambda status: status["queue"]["depth"] == 1)
    server.open_gate("busy")
    assert staying.response().status == 200
    assert server.calls() == ["/hold?gate=busy", "/?staying"]


def test_a_client_that_leaves_an_idle_stream_is_noticed_without_a_write_by_the_app(start):
    server = start()
    start_stream(server.ask("/events?gate=idle")).close()
    server.wait_for_connections(0)
    server.open_gate("idle")
    wait_until(server.bodies_closed, "the body to be closed")


def test_a_crowd_and_large_bodies_cost_the_monitor_little(start):
    server = start()
    assert connections.crowd(server, idle=200, trickling=20, seconds=1).faults() == []
    assert connections.transfer(server, size=64 * MIB).faults() == []
