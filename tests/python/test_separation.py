"""What each fork gets of its own: positions in files, scratch files and datagram sockets."""

import socket

import pytest

from support import runtimes
from support.python_apps import probe, run, seen_by_new_workers


@pytest.mark.parametrize("runtime", runtimes.PYTHONS, ids=str)
def test_each_fork_reads_on_from_where_its_parent_was(runtime):
    boot = """
        open("data", "w").write("abcdef")
        def in_new_worker():
            return [data.read(2).decode(), os.get_inheritable(data.fileno())]
    """
    with probe(boot=boot, runtime=runtime) as server:
        run(server, "global data; data = open('data', 'rb', buffering=0); data.read(1)")
        assert seen_by_new_workers(server) == [["bc", False]] * 2


def test_a_file_from_the_boot_stays_shared_and_so_does_its_dup():
    boot = """
        log = os.open("log", os.O_WRONLY | os.O_CREAT)
        def in_new_worker():
            os.write(log, b"a")
            os.write(twin, b"b")
    """
    with probe(boot=boot) as server:
        run(server, "global twin; twin = os.dup(log)")
        seen_by_new_workers(server)
        assert sorted((server.directory / "log").read_text()) == list("aabb")


def test_a_file_from_the_boot_that_is_opened_again_is_not_shared():
    boot = """
        open("data", "w").write("abcdef")
        data = os.open("data", os.O_RDONLY)
        def in_new_worker():
            return os.read(data, 2).decode()
    """
    with probe(boot=boot) as server:
        run(server, "os.dup2(again := os.open('data', os.O_RDONLY), data); os.close(again)")
        assert seen_by_new_workers(server) == ["ab", "ab"]


def test_each_fork_has_its_own_copy_of_an_unlinked_file():
    boot = """
        import tempfile
        def in_new_worker():
            scratch.write(b"+")
            scratch.write(b"x" * os.fstat(scratch.fileno()).st_size)
            return os.read(reader, 100).decode()
    """
    with probe(boot=boot) as server:
        code = """
            global scratch, reader
            scratch = tempfile.TemporaryFile(buffering=0)
            scratch.write(b"ab")
            reader = os.open(f"/proc/self/fd/{scratch.fileno()}", os.O_RDONLY)
        """
        run(server, code)
        assert seen_by_new_workers(server) == ["ab+xxx"] * 2


def test_each_fork_has_its_own_datagram_socket_to_the_same_peer():
    boot = """
        import socket
        def in_new_worker():
            link.send(b"hello")
            broadcasts = link.getsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST)
            return [link.getsockname()[1], broadcasts, os.get_blocking(link.fileno())]
    """
    with socket.socket(type=socket.SOCK_DGRAM) as peer, probe(boot=boot) as server:
        peer.bind(("127.0.0.1", 0))
        peer.settimeout(60)
        code = f"""
            global link
            link = socket.socket(type=socket.SOCK_DGRAM)
            link.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
            link.setblocking(False)
            link.connect({peer.getsockname()})
        """
        run(server, code)
        seen = seen_by_new_workers(server)
        senders = {peer.recvfrom(10)[1][1] for _ in seen}
        assert sorted(seen) == [[port, 1, False] for port in sorted(senders)]


def test_a_pair_of_datagram_sockets_cannot_be_separated():
    with probe(boot="import socket") as server:
        run(server, "global pair; pair = socket.socketpair(type=socket.SOCK_DGRAM)")
        assert server.command("promote", check=False).returncode != 0


def test_a_file_that_a_molds_hook_opened_is_shared_in_every_generation():
    hooks = """
        def after_mold_fork(server, mold):
            __import__("probe").scope["journal"] = open(f"journal{mold.generation}", "wb", 0)
    """
    with probe(boot="def in_new_worker(): journal.write(b'x')", hooks=hooks) as server:
        for generation in (1, 2):
            seen_by_new_workers(server)
            assert (server.directory / f"journal{generation}").read_text() == "xx"
