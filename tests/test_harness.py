"""The other tests prove nothing unless the harness notices these faults."""

import contextlib
import http.client
import socket
import threading

import pytest

from support import Client, Daemon, Load, is_alive, wait_until


@pytest.fixture
def hangs_up_after_one_answer():
    def serve(listener):
        with contextlib.suppress(OSError):  # the listener was shut down
            for _ in range(2):
                with listener.accept()[0] as connection:
                    connection.recv(65536)
                    connection.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")

    with socket.create_server(("127.0.0.1", 0)) as listener:
        thread = threading.Thread(target=serve, args=(listener,), daemon=True)
        thread.start()
        yield f"127.0.0.1:{listener.getsockname()[1]}"
        listener.shutdown(socket.SHUT_RDWR)
        thread.join()


def test_a_client_does_not_reconnect(hangs_up_after_one_answer):
    with Client(hangs_up_after_one_answer) as client:
        assert client.get().status == 200
        with pytest.raises((OSError, http.client.HTTPException)):
            client.get()


def test_load_fails_on_a_dropped_connection(hangs_up_after_one_answer):
    load = Load(hangs_up_after_one_answer, clients=1, requests=3)
    with pytest.raises(AssertionError, match="1 of 3 requests failed"), load:
        load.join()
    assert list(load.results) == [0, 2]


def test_an_orphan_left_behind_is_reported_and_killed(tmp_path):
    daemon = Daemon(["sh", "-c", "sleep 100 & echo $!"], tmp_path / "output")
    daemon.wait_for_exit()
    orphan = int(daemon.output())
    with pytest.raises(ChildProcessError, match=f"left processes behind: .{orphan}"):
        daemon.close()
    wait_until(lambda: not is_alive(orphan), "the orphan to die")
