"""Gives a fork its own files and datagram sockets, as the monitor lists them.

This runs in the process between the two forks: the parent is waiting, and would lose its `fcntl`
locks on a file if it closed a copy.
"""

import os
import socket
from collections.abc import Container, Iterator
from contextlib import ExitStack, suppress
from fcntl import F_GETFL, F_GETSIG, F_SETSIG, fcntl
from importlib import import_module
from signal import SIGIO
from stat import S_ISDIR, S_ISREG, S_ISSOCK

from refork import sockets
from refork.errors import ReforkError

_KEPT_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK | os.O_SYNC | os.O_DIRECT | os.O_NOATIME
_KEPT_OPTIONS = {
    socket.SOL_SOCKET: (socket.SO_BROADCAST, socket.SO_RCVTIMEO, socket.SO_SNDTIMEO),
    socket.IPPROTO_IP: (socket.IP_TOS, socket.IP_TTL, socket.IP_MULTICAST_TTL),
    socket.IPPROTO_IPV6: (socket.IPV6_V6ONLY, socket.IPV6_MULTICAST_HOPS),
}
_COPY_STEP = 1 << 30


def snapshot() -> set[tuple[int, int]]:
    return {(descriptor, status.st_ino) for descriptor, status in sockets.open_descriptors()}


def mark_shared(inherited: Container[tuple[int, int]] = ()) -> None:
    """Mark what a mold has opened, which its forks share as under plain preforking.

    The mark is the signal for asynchronous I/O, set to its default. It is kept with the open file,
    so a `dup` has it, and the same file opened again under the same number has not.
    """
    for descriptor, status in sockets.open_descriptors():
        if (descriptor, status.st_ino) not in inherited and _may_be_listed(status):
            with suppress(OSError):
                fcntl(descriptor, F_SETSIG, fcntl(descriptor, F_GETSIG) or SIGIO)


def facts() -> Iterator[tuple[str, int]]:
    """The descriptors that are `shared` or `paired`, which the monitor cannot see."""
    for descriptor, status in sockets.open_descriptors():
        with suppress(OSError):  # Closed meanwhile, or not connected.
            if _may_be_listed(status) and fcntl(descriptor, F_GETSIG):
                yield "shared", descriptor
            elif S_ISSOCK(status.st_mode):
                with sockets.borrow(descriptor) as opened:
                    kind = opened.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE)
                    if kind == socket.SOCK_DGRAM and not opened.getpeername():
                        yield "paired", descriptor


def separate(listed: str) -> Iterator[ReforkError]:
    """Yields an error for each file that is still shared."""
    copies: dict[int, int] = {}
    with ExitStack() as opened:
        for treatment, descriptor, inode in _still_open(listed):
            try:
                if treatment == "renew":
                    with suppress(OSError):  # Its peer has gone, so it mixes up no answers.
                        _renew(descriptor)
                    continue
                if treatment == "copy" and inode not in copies:
                    copies[inode] = _copy(descriptor, opened)
                _reopen(descriptor, copies[inode] if treatment == "copy" else descriptor)
            except OSError as error:
                path = os.readlink(_link(descriptor))
                yield ReforkError(f"a fork cannot have its own {path}: {error.strerror}")


def _may_be_listed(status: os.stat_result) -> bool:
    return S_ISREG(status.st_mode) or S_ISDIR(status.st_mode) or S_ISSOCK(status.st_mode)


def _still_open(listed: str) -> Iterator[tuple[str, int, int]]:
    for entry in filter(None, listed.split(",")):
        treatment, descriptor, inode = entry.split(":")
        with suppress(OSError):
            if os.fstat(int(descriptor)).st_ino == int(inode):
                yield treatment, int(descriptor), int(inode)


def _link(descriptor: int) -> str:
    return f"/proc/self/fd/{descriptor}"


def _copy(descriptor: int, opened: ExitStack) -> int:
    directory = os.path.dirname(os.readlink(_link(descriptor)))
    # A memfd seems to lie in the root directory.
    beside = directory if directory != "/" and os.access(directory, os.W_OK) else None
    copy: int = opened.enter_context(import_module("tempfile").TemporaryFile(dir=beside)).fileno()
    with open(_link(descriptor), "rb", buffering=0) as original:
        while os.sendfile(copy, original.fileno(), None, _COPY_STEP):
            pass
    return copy


def _reopen(descriptor: int, source: int) -> None:
    own = os.open(_link(source), fcntl(descriptor, F_GETFL) & _KEPT_FLAGS)
    try:
        os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
        os.dup2(own, descriptor, os.get_inheritable(descriptor))
    finally:
        os.close(own)


def _renew(descriptor: int) -> None:
    with sockets.borrow(descriptor) as shared:
        protocol = shared.getsockopt(socket.SOL_SOCKET, socket.SO_PROTOCOL)
        with socket.socket(shared.family, socket.SOCK_DGRAM, protocol) as own:
            for level, options in _KEPT_OPTIONS.items():
                for option in options:
                    with suppress(OSError):  # Not an option of this family.
                        own.setsockopt(level, option, shared.getsockopt(level, option, 16))
            if shared.family != socket.AF_UNIX:
                host, port, *scope = shared.getsockname()
                if port:
                    own.bind((host, 0, *scope))
            peer = None
            with suppress(OSError):  # Not connected.
                peer = shared.getpeername()
            if peer:
                own.connect(peer)
            own.setblocking(os.get_blocking(descriptor))
            os.dup2(own.fileno(), descriptor, os.get_inheritable(descriptor))
