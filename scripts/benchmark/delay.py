"""A database that is further away: a proxy on loopback that holds back each of its answers."""

import contextlib
import socket
import threading
import time
from collections.abc import Iterator


def _relay(source: socket.socket, sink: socket.socket, seconds: float) -> None:
    with contextlib.suppress(OSError), source:
        while data := source.recv(1 << 20):
            time.sleep(seconds)
            sink.sendall(data)
        sink.shutdown(socket.SHUT_RDWR)


def _accept(listener: socket.socket, port: int, seconds: float) -> None:
    with contextlib.suppress(OSError):
        while True:
            client, _ = listener.accept()
            server = socket.create_connection(("127.0.0.1", port))
            for source, sink, delay in ((client, server, 0), (server, client, seconds)):
                sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                threading.Thread(target=_relay, args=(source, sink, delay), daemon=True).start()


@contextlib.contextmanager
def delayed(port: int, seconds: float) -> Iterator[int]:
    """Yields the port that leads to `port`."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=_accept, args=(listener, port, seconds), daemon=True).start()
        yield listener.getsockname()[1]
        listener.shutdown(socket.SHUT_RDWR)
