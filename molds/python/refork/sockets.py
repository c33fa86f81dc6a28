"""The connections that this process holds, and how to cut its copy of one."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from socket import AF_INET, AF_INET6, AF_UNIX, SO_TYPE, SOCK_STREAM, SOL_SOCKET, socket, socketpair
from stat import S_ISSOCK
from typing import NamedTuple

from refork import wire


class Connection(NamedTuple):
    fd: int
    inode: int
    peer: str


def open_descriptors() -> list[tuple[int, os.stat_result]]:
    found = []
    for descriptor in sorted(map(int, os.listdir("/proc/self/fd"))):
        with suppress(OSError):  # Closed since it was listed.
            found.append((descriptor, os.fstat(descriptor)))
    return found


def connections() -> Iterator[Connection]:
    for descriptor, status in open_descriptors():
        with suppress(OSError):  # Not connected.
            if descriptor > 2 and S_ISSOCK(status.st_mode) and (peer := _peer(descriptor)):
                yield Connection(descriptor, status.st_ino, peer)


@contextmanager
def borrow(descriptor: int) -> Iterator[socket]:
    borrowed = wire.wrap(descriptor)
    try:
        yield borrowed
    finally:
        borrowed.detach()


def sever(descriptors: Iterable[int]) -> None:
    """Put a dead socket in each one's place. Closing would free the number for something else."""
    for descriptor in descriptors:
        dead, other_end = socketpair()
        with dead, other_end:
            os.dup2(dead.fileno(), descriptor, inheritable=False)


def _peer(descriptor: int) -> str | None:
    with borrow(descriptor) as borrowed:
        is_stream = borrowed.getsockopt(SOL_SOCKET, SO_TYPE) == SOCK_STREAM
        return _peer_name(borrowed) if is_stream else None


def _peer_name(connected: socket) -> str | None:
    address = connected.getpeername()
    if connected.family == AF_INET:
        return f"{address[0]}:{address[1]}"
    if connected.family == AF_INET6:
        return f"[{address[0]}]:{address[1]}"
    if connected.family == AF_UNIX and address:
        return "unix:" + os.fsdecode(address).replace("\0", "@")
    return None
