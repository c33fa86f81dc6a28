"""A disk that stalls, imitated in the monitor alone."""

import contextlib
import hashlib
import os
import subprocess

import pytest

from support import wait_until
from support.http_app import MIB, blocks, request

SHIM = r"""
#define _GNU_SOURCE
#include <fcntl.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The first write lasts until the named pipe has been opened for writing, and closed. */
ssize_t pwrite64(int fd, const void *bytes, size_t length, off64_t offset) {
    static _Atomic int writes;
    if (writes++ == 0) {
        char byte;
        int gate = open(getenv("DISK_GATE"), O_RDONLY | O_CLOEXEC);
        while (read(gate, &byte, 1)) {}
        close(gate);
    }
    return syscall(SYS_pwrite64, fd, bytes, length, offset);
}
"""


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    path = tmp_path_factory.mktemp("shim") / "shim.so"
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", path]
    subprocess.run(command, input=SHIM, text=True, check=True)
    return str(path)


@pytest.fixture
def gate(tmp_path):
    os.mkfifo(tmp_path / "gate")
    return tmp_path / "gate"


@pytest.fixture
def server(start, shim, gate):
    config = {"workers": 2, "env": {"LD_PRELOAD": ""}}
    return start(config, env={"LD_PRELOAD": shim, "DISK_GATE": str(gate)})


def stuck_write(gate):
    """Waits until a write is stuck, which it stays until the result is closed."""

    def opened():
        with contextlib.suppress(OSError):
            return open(os.open(gate, os.O_WRONLY | os.O_NONBLOCK), "wb")

    return wait_until(opened, "a write to the spool")


def assert_others_are_served(server):
    body = os.urandom(MIB)
    assert server.get().status == 200
    assert server.post("/echo", body).body == body
    assert server.status()["memory"]["pss_bytes"] > 0


def test_a_stuck_upload_holds_back_only_its_own_client(server, gate):
    body = os.urandom(MIB) * 64
    unsent = memoryview(request("/digest", method="POST", body=body))
    with server.raw() as uploader:
        uploader.send(unsent[:100_000])
        unsent = unsent[100_000:]
        with stuck_write(gate):
            patience = uploader.socket.gettimeout()
            uploader.socket.setblocking(False)
            with contextlib.suppress(BlockingIOError):
                while unsent:
                    unsent = unsent[uploader.socket.send(unsent) :]
                    assert server.get().status == 200
            uploader.socket.settimeout(patience)
            assert len(unsent) > 16 * MIB
            assert_others_are_served(server)
        uploader.send(unsent)
        assert hashlib.md5(body).hexdigest() in uploader.response().text


def test_a_stuck_response_holds_back_only_its_own_worker(server, gate):
    with server.ask("/blocks?count=512") as reader:
        with stuck_write(gate):
            assert_others_are_served(server)
            assert server.blocks_made() < 256
        assert reader.response().body == blocks(512)
