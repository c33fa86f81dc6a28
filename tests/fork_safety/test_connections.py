"""What becomes of a connection that is still open at a promotion."""

import socket
from contextlib import ExitStack

import pytest

from fork_safety.promotions import refuse_promotion
from support import wait_until
from support.python_apps import findings, lines, probe, run

BOOT = """
    import socket
    links = {}

    def connect(address):
        family = socket.AF_UNIX if isinstance(address, str) else socket.AF_INET
        links[address] = socket.socket(family)
        links[address].connect(address)

    def send(address, data):
        try:
            return links[address].send(data)
        except BrokenPipeError:
            return "severed"
"""


class Peer:
    """A server that the app connects to."""

    def __init__(self, resources, path=None):
        self._resources = resources
        family, address = (socket.AF_UNIX, path) if path else (socket.AF_INET, ("127.0.0.1", 0))
        self._listener = resources.enter_context(socket.create_server(address, family=family))
        self._listener.settimeout(60)
        self.address = self._listener.getsockname()
        self.name = f"unix:{path}" if path else f"127.0.0.1:{self.address[1]}"

    def connect_from(self, server):
        run(server, f"connect({self.address!r})")
        connection = self._resources.enter_context(self._listener.accept()[0])
        connection.settimeout(60)
        return connection

    def send_from(self, server, data):
        return run(server, f"result = send({self.address!r}, {data!r})")


@pytest.fixture
def new_peer():
    with ExitStack() as resources:
        yield lambda path=None: Peer(resources, path)


@pytest.mark.parametrize("unix", [False, True], ids=["tcp", "unix"])
def test_by_default_a_connection_refuses_promotions_until_it_is_closed(new_peer, tmp_path, unix):
    peer = new_peer(str(tmp_path / "s") if unix else None)
    with probe(boot=BOOT) as server:
        connection = peer.connect_from(server)
        for _ in range(2):
            assert peer.name in refuse_promotion(server)
        assert peer.send_from(server, b"still mine") == 10
        assert connection.recv(100) == b"still mine"
        server.wait_until(lambda status: len(status["molds"]) == 1, "the refused molds to go")

        run(server, "links.popitem()[1].close()")
        server.command("promote")
        server.wait_for_event("rolled")
        (event,) = server.events("finding")
        assert (event["kind"], event["subject"]) == ("connection", peer.name)
        assert "def before_fork(server):" in event["fix"]


def test_automatic_promotions_are_refused_too_and_the_worker_serves_on(new_peer):
    peer = new_peer()
    with probe({"refork": {"after": [3]}}, boot=BOOT) as server:
        peer.connect_from(server)
        assert [peer.send_from(server, b".") for _ in range(20)] == [1] * 20
        server.wait_for_event("promotion_failed")
        status = server.status()
        assert status["generation"] == 0
        assert peer.name in status["promotion"]["reason"]


def test_sever_and_keep_can_be_chosen_by_peer(new_peer):
    kept, severed, refused = new_peer(), new_peer(), new_peer()
    peers = {kept.name: "keep", str(severed.address[1]): "sever"}
    with probe({"fork_safety": {"peers": peers}}, boot=BOOT) as server:
        to_kept, to_severed = kept.connect_from(server), severed.connect_from(server)
        server.command("promote")

        assert kept.send_from(server, b"shared") == 6
        assert to_kept.recv(100) == b"shared"
        assert severed.send_from(server, b"lost") == "severed"
        # The old worker has gone, and no mold holds the connection open or wrote to it.
        assert to_severed.recv(100) == b""
        blocks = {each["subject"]: each["blocks"] for each in findings(server, "connection")}
        assert blocks == {kept.name: False, severed.name: False}

        refused.connect_from(server)
        assert refused.name in refuse_promotion(server)


def test_closing_a_severed_connection_does_not_end_the_parents_session(postgres):
    hooks = """
        def after_mold_fork(server, mold):
            if mold.generation:
                __import__("probe").scope["database"].close()
                raise RuntimeError("so that the parent stays")
    """
    with probe({"fork_safety": {"connections": "sever"}}, hooks=hooks) as server:
        run(server, f"global database; database = __import__('psycopg').connect('{postgres.url}')")
        assert "so that the parent stays" in refuse_promotion(server)
        assert run(server, "result = database.execute('SELECT 42').fetchone()") == [42]


@pytest.mark.parametrize("made", ["socket.socketpair()", "socket.create_server((LOCAL, 0))"])
def test_any_other_socket_is_an_obstacle_whatever_is_chosen_for_connections(made):
    boot = "import socket; LOCAL = '127.0.0.1'"
    with probe({"fork_safety": {"connections": "keep"}}, boot=boot) as server:
        run(server, f"global kept; kept = {made}")
        refuse_promotion(server)
        assert {each["kind"] for each in server.status()["findings"]} == {"descriptor"}


def test_a_connection_that_a_molds_own_thread_opens_is_severed_in_its_workers(new_peer):
    peer = new_peer()
    hooks = f"""
        import os, threading, time

        def connect_later():
            while not os.path.exists("go"):
                time.sleep(0.01)
            __import__("probe").scope["connect"]({peer.address!r})
            open("connected", "w").close()

        def after_mold_fork(server, mold):
            if mold.generation:
                threading.Thread(target=connect_later, daemon=True).start()
    """
    with probe(boot=BOOT, hooks=hooks) as server:
        server.command("promote")
        (server.directory / "go").touch()
        wait_until((server.directory / "connected").exists, "the mold to connect")
        server.command("kill", 0)
        assert peer.send_from(server, b"lost") == "severed"


def test_a_connection_that_a_fork_callback_opens_in_a_worker_is_its_own(new_peer):
    peer = new_peer()
    boot = f"{BOOT}\n    os.register_at_fork(after_in_child=lambda: connect({peer.address!r}))"
    with probe({"refork": {"after": "auto"}}, boot=boot) as server:
        assert peer.send_from(server, b"mine") == 4


def test_a_connection_opened_at_boot_is_a_warning_that_blocks_nothing(new_peer):
    peer = new_peer()
    with probe(boot=f"{BOOT}\n    connect({peer.address!r})") as server:
        server.command("promote")
        (finding,) = server.status()["findings"]
        assert (finding["kind"], finding["subject"]) == ("boot_connection", peer.name)
        assert not finding["blocks"]
        assert peer.send_from(server, b"shared") == 6


def test_an_idle_client_and_an_old_upload_do_not_pass_down_the_generations():
    hooks = """
        import os

        def after_worker_ready(server, worker):
            with open("descriptors", "a") as file:
                print(len(os.listdir("/proc/self/fd")), file=file)
    """
    with probe({"threads": 2}, hooks=hooks) as server, server.client() as client:
        for _ in range(5):
            assert client.post("/", b"#" * 500_000).status == 200
            server.command("promote")
        wait_until(lambda: len(lines(server, "descriptors")) == 6, "six workers")
        assert len(set(lines(server, "descriptors"))) == 1
        assert server.status()["findings"] == []
