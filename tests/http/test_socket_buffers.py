"""A kernel that has less room for a message to a worker, imitated in the monitor alone."""

import hashlib
import os
import subprocess

import pytest

SHIM = r"""
#define _GNU_SOURCE
#include <errno.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

/* As with a low net.core.wmem_default. */
int socketpair(int domain, int type, int protocol, int ends[2]) {
    int size = 16384, result = syscall(SYS_socketpair, domain, type, protocol, ends);
    for (int end = 0; !result && end < 2; end++)
        syscall(SYS_setsockopt, ends[end], SOL_SOCKET, SO_SNDBUF, &size, sizeof size);
    return result;
}

/* As with a low net.core.wmem_max. */
int setsockopt(int fd, int level, int name, const void *value, socklen_t length) {
    if (getenv("CAPPED") && level == SOL_SOCKET && name == SO_SNDBUF) return 0;
    return syscall(SYS_setsockopt, fd, level, name, value, length);
}

/* As with fragmented memory. */
ssize_t sendmsg(int fd, const struct msghdr *message, int flags) {
    size_t length = 0;
    for (size_t part = 0; part < message->msg_iovlen; part++)
        length += message->msg_iov[part].iov_len;
    if (getenv("FRAGMENTED") && length > 32768) return errno = ENOBUFS, -1;
    return syscall(SYS_sendmsg, fd, message, flags);
}
"""


@pytest.fixture(scope="module")
def shim(tmp_path_factory):
    path = tmp_path_factory.mktemp("shim") / "shim.so"
    command = ["cc", "-shared", "-fPIC", "-x", "c", "-", "-o", path]
    subprocess.run(command, input=SHIM, text=True, check=True)
    return str(path)


@pytest.mark.parametrize(
    ("fault", "status"), [("SMALL", 200), ("CAPPED", 431), ("FRAGMENTED", 503)]
)
def test_a_large_body_arrives_and_a_large_head_is_answered(start, shim, fault, status):
    server = start({"env": {"LD_PRELOAD": ""}}, env={"LD_PRELOAD": shim, fault: "1"})
    [pid] = server.worker_pids()
    body = os.urandom(60_000)
    assert hashlib.md5(body).hexdigest() in server.post("/digest", body).text
    assert server.get("/echo", headers={"Cookie": "a" * 60_000}).status == status
    if status != 200:
        server.wait_for_event("send_failed", path="/echo")
    assert server.get("/echo").status == 200
    assert server.worker_pids() == [pid]
