"""Event streams and hijacked connections, across rolls and deaths."""

import os
import signal
import threading

from support import is_alive, wait_until
from support.http_app import MIB, assert_echoes, request, start_stream, start_tunnel

# The thread that relays a tunnel would keep its worker from being promoted.
RELAY_ALLOWED = {"fork_safety": {"allow_threads": ["http/app.rb"]}}


def draining(status):
    return [worker for worker in status["other_workers"] if worker["state"] == "draining"]


def test_a_tunnel_starts_with_bytes_read_ahead_and_passes_a_half_close_on(shared):
    with shared.raw() as connection:
        connection.send(request("/tunnel") + request("/?ahead"))
        assert connection.response().status == 101
        connection.half_close()
        assert connection.read_to_end() == request("/?ahead") + b"bye"
    assert "/?ahead" not in shared.calls()


def test_a_client_that_half_closed_before_the_hijack_gets_the_apps_exact_bytes(shared):
    with shared.ask("/tunnel?gate=late") as connection:
        connection.half_close()
        assert connection.read(1) == b"H"
        shared.open_gate("late")
        assert connection.read_to_end().startswith(b"TTP/1.1 101 ")


def test_a_tunnel_carries_bulk_both_ways_and_holds_no_worker(shared):
    data = os.urandom(MIB) * 16
    with start_tunnel(shared.ask("/tunnel")) as tunnel:
        sender = threading.Thread(target=tunnel.send, args=[data])
        sender.start()
        assert shared.get().status == 200
        assert tunnel.read(len(data)) == data
        sender.join()
    shared.wait_until(lambda status: status["workers"][0]["streams"] == 0)


def test_streams_tunnels_and_idle_connections_outlive_rolls(start, keep):
    server = start({**RELAY_ALLOWED, "workers": 3, "threads": 2})
    idle = keep(server.client())
    assert idle.get().status == 200
    tunnel = start_tunnel(keep(server.ask("/tunnel")))
    stream = start_stream(keep(server.ask("/events?gate=rolled")))
    for _ in range(2):
        server.command("promote")
    status = server.status()
    holders = [worker["pid"] for worker in status["workers"] if worker["streams"]]
    assert holders == [worker["pid"] for worker in status["workers"] if worker["generation"] < 2]
    assert (bool(holders), draining(status)) == (True, [])
    server.command("reload")
    assert {worker["pid"] for worker in draining(server.status())} == set(holders)

    assert idle.get().status == 200
    assert_echoes(tunnel)
    server.open_gate("rolled")
    assert [stream.chunk(), stream.chunk()] == [b"last\n", b""]
    tunnel.half_close()
    assert tunnel.read_to_end() == b"bye"
    wait_until(lambda: not any(map(is_alive, holders)), "the retired workers to exit")


def test_when_a_worker_dies_its_clients_see_the_close_though_it_forked_the_mold(start, keep):
    server = start(RELAY_ALLOWED)
    [worker] = server.worker_pids()
    tunnel = start_tunnel(keep(server.ask("/tunnel")))
    server.command("promote")

    os.kill(worker, signal.SIGKILL)
    assert tunnel.read_to_end() == b""
    stream = start_stream(keep(server.ask("/events?gate=never")))
    os.kill(server.worker_pids()[0], signal.SIGKILL)
    assert stream.read_to_end() == b""
    assert server.get().status == 200


def test_a_retired_workers_tunnel_is_closed_after_the_drain(start, keep):
    server = start({**RELAY_ALLOWED, "timeouts": {"stream_drain": "1s"}})
    [worker] = server.worker_pids()
    tunnel = start_tunnel(keep(server.ask("/tunnel")))
    server.command("reload")
    assert tunnel.read_to_end() == b""
    wait_until(lambda: not is_alive(worker), "the retired worker to exit")


def test_while_every_worker_has_a_tunnel_automatic_reforks_wait(start, keep):
    server = start({"refork": {"after": [10], "probation": "100ms"}})
    tunnel = start_tunnel(keep(server.ask("/tunnel")))

    def blocked(status):
        assert server.get().status == 200
        return status["promotion"]["state"] == "blocked"

    server.wait_until(blocked, "the promotion to wait")
    assert [server.get().status for _ in range(10)] == [200] * 10
    assert server.status()["generation"] == 0
    assert_echoes(tunnel)
    tunnel.close()
    server.wait_until(lambda status: server.get().status == 200 and status["generation"])


def test_a_stop_closes_idle_connections_and_lets_an_upload_finish(start, keep):
    server = start()
    idle = keep(server.ask("/echo"))
    assert idle.response().status == 200
    upload = keep(server.ask("/echo", "Content-Length: 2", "Expect: 100-continue"))
    assert upload.response().status == 100

    server.signal(signal.SIGTERM)
    assert idle.read_to_end() == b""
    upload.send(b"hi")
    response = upload.response()
    assert (response.body, response.headers["connection"]) == (b"hi", "close")
    upload.close()
    assert server.wait_for_exit() == 0
