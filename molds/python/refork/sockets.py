"""The connections that this process holds, and how to cut its copy of one."""

import os
from collections.abc import Iterable, Iterator
from socket import AF_INET, AF_INET6, AF_UNIX, SO_TYPE, SOCK_STREAM, SOL_SOCKET, socket, socketpair
from typing import NamedTuple

from refork import wire


class Connection(NamedTuple):
    fd: int
    inode: int
    peer: str


def connections() -> Iterator[Connection]:
    for descriptor in sorted(map(int, os.listdir("/proc/self/fd"))):
        try:
            if descriptor > 2 and (peer := _peer(descriptor)):
                yield Connection(descriptor, os.fstat(descriptor).st_ino, peer)
        except OSError:
            continue  # Not a socket, not connected, or closed since it was listed.


def sever(descriptors: Iterable[int]) -> None:
    """Put a dead socket in each one's place. Closing would free the number for something else."""
    for descriptor in descriptors:
        dead, other_end = socketpair()
        with dead, other_end:
            os.dup2(dead.fileno(), descriptor, inheritable=False)


def _peer(descriptor: int) -> str | None:
    borrowed = wire.wrap(descriptor)
    try:
        is_stream = borrowed.getsockopt(SOL_SOCKET, SO_TYPE) == SOCK_STREAM
        return _peer_name(borrowed) if is_stream else None
    finally:
        borrowed.detach()


def _peer_name(connected: socket) -> str | None:
    address = connected.getpeername()
    if connected.family == AF_INET:
        return f"{address[0]}:{address[1]}"
    if connected.family == AF_INET6:
        return f"[{address[0]}]:{address[1]}"
    if connected.family == AF_UNIX and address:
        return "unix:" + os.fsdecode(address).replace("\0", "@")
    return None
