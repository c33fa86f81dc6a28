"""A library that no fork can carry leaves the worker unfit and working, with advice."""

import socket
import struct
import threading

import pytest

from ruby_libraries.library_app import DEBIAN_12, evaluate, refused_findings, start
from support import PATIENCE, wait_until
from support.mocks.grpc import grpc_echo
from support.steps import promote

ONE_WORKER = {"workers": 1}

GRPC = """
require "grpc"
def ask(word)
  $stub ||= GRPC::ClientStub.new(ENV["ADDRESS"], :this_channel_is_insecure)
  $stub.request_response("/test/echo", word, :itself.to_proc, :itself.to_proc)
end
"""


@pytest.fixture
def grpc_address():
    with grpc_echo() as address:
        yield address


def test_grpc_is_an_obstacle_only_once_it_is_used(serve, grpc_address):
    server = start(serve, DEBIAN_12, GRPC, ONE_WORKER, ADDRESS=grpc_address)
    promote(server)
    assert server.events("finding") == []

    assert evaluate(server, 'ask("before")') == "before"
    assert "gRPC cannot be used in a fork" in refused_findings(server)
    assert evaluate(server, 'ask("after")') == "after"


def amqp_method(number, arguments):
    """A frame of the `connection` class."""
    payload = struct.pack(">HH", 10, number) + arguments
    return struct.pack(">BHI", 1, 0, len(payload)) + payload + b"\xce"


def shake_hands(listener, accepted):
    """As much of a broker as opens one connection."""
    connection, _ = listener.accept()
    accepted.append(connection)
    with connection.makefile("rb") as stream:

        def skip_frame():
            stream.read(struct.unpack(">BHI", stream.read(7))[2] + 1)

        stream.read(len(b"AMQP0091"))
        offer = struct.pack(">BBII5sI5s", 0, 9, 0, 5, b"PLAIN", 5, b"en_US")
        connection.sendall(amqp_method(10, offer))
        skip_frame()
        connection.sendall(amqp_method(30, struct.pack(">HIH", 2047, 131072, 60)))
        skip_frame()
        skip_frame()
        connection.sendall(amqp_method(41, b"\0"))


def test_bunny(serve):
    accepted = []
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(PATIENCE)
        threading.Thread(target=shake_hands, args=(listener, accepted)).start()
        server = start(serve, DEBIAN_12, 'require "bunny"\n', ONE_WORKER)
        port = listener.getsockname()[1]
        assert (
            evaluate(server, f'($bunny = Bunny.new("amqp://127.0.0.1:{port}").start).open?')
            == "true"
        )
    with wait_until(lambda: accepted)[0]:
        assert "Close the Bunny session" in refused_findings(server)
        assert evaluate(server, "$bunny.open?") == "true"
