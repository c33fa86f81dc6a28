"""Gives a fork its own files and datagram sockets, in place of those opened since the boot.

Under plain preforking each worker would have opened its own. This runs in the process between the
two forks: the parent is waiting, and would lose its `fcntl` locks on a file if it closed a copy.
"""

import os
import socket
from collections.abc import Iterator
from contextlib import suppress
from fcntl import F_GETFL, F_GETSIG, F_SETSIG, fcntl
from importlib import import_module
from pathlib import Path
from signal import SIGIO
from stat import S_ISREG, S_ISSOCK

from refork import sockets
from refork.errors import ReforkError

_KEPT_FLAGS = os.O_ACCMODE | os.O_APPEND | os.O_NONBLOCK | os.O_SYNC | os.O_DIRECT | os.O_NOATIME
_FAMILIES = (socket.AF_INET, socket.AF_INET6, socket.AF_UNIX)
_KEPT_OPTIONS = {
    socket.SOL_SOCKET: (socket.SO_BROADCAST, socket.SO_RCVTIMEO, socket.SO_SNDTIMEO),
    socket.IPPROTO_IP: (socket.IP_TOS, socket.IP_TTL, socket.IP_MULTICAST_TTL),
    socket.IPPROTO_IPV6: (socket.IPV6_V6ONLY, socket.IPV6_MULTICAST_HOPS),
}
_COPY_STEP = 1 << 30


def mark_boots_own() -> None:
    """Mark what is open at the end of the boot, which stays shared as under plain preforking.

    The mark is the signal for asynchronous I/O, set to its default. It is kept with the open file,
    so a `dup` has it, and the same file opened again under the same number has not.
    """
    for descriptor, status in sockets.open_descriptors():
        if S_ISREG(status.st_mode) or S_ISSOCK(status.st_mode):
            with suppress(OSError):
                fcntl(descriptor, F_SETSIG, fcntl(descriptor, F_GETSIG) or SIGIO)


def separate() -> Iterator[ReforkError]:
    """Yields an error for each one that is still shared."""
    files: dict[tuple[int, int], list[int]] = {}
    for descriptor, status in sockets.open_descriptors():
        if S_ISREG(status.st_mode):
            files.setdefault((status.st_dev, status.st_ino), []).append(descriptor)
        elif S_ISSOCK(status.st_mode) and _is_new(descriptor):
            with suppress(OSError):  # Its peer has gone, so it mixes up no answers.
                _renew_if_datagram(descriptor)
    for (device, _), descriptors in files.items():
        # A file in /proc is about one process, and cannot be opened once that has ended.
        if any(map(_is_new, descriptors)) and device != os.stat("/proc/self").st_dev:
            try:
                _separate_file(descriptors)
            except OSError as error:
                path = os.readlink(_link(descriptors[0]))
                yield ReforkError(f"a fork cannot have its own {path}: {error.strerror}")


def is_inseparable_datagram_socket(descriptor: int) -> bool:
    with suppress(OSError), sockets.borrow(descriptor) as opened:
        return _is_datagram(opened) and not _can_be_renewed(opened)
    return False


def _is_new(descriptor: int) -> bool:
    try:
        return descriptor > 2 and not fcntl(descriptor, F_GETSIG)
    except OSError:  # Opened with O_PATH, so it has no position.
        return False


def _link(descriptor: int) -> str:
    return f"/proc/self/fd/{descriptor}"


def _separate_file(descriptors: list[int]) -> None:
    """`descriptors` are all of one file."""
    new = list(filter(_is_new, descriptors))
    modes = {fcntl(descriptor, F_GETFL) & os.O_ACCMODE for descriptor in new}
    # Nobody can tell a copy from the original unless it is both written and read.
    is_scratch = new == descriptors and modes not in ({os.O_RDONLY}, {os.O_WRONLY})
    if not is_scratch or os.fstat(new[0]).st_nlink:
        for descriptor in new:
            _reopen(descriptor, _link(descriptor))
        return
    directory = os.path.dirname(os.readlink(_link(new[0])))
    # A memfd seems to lie in the root directory.
    beside = directory if directory != "/" and os.access(directory, os.W_OK) else None
    with (
        open(_link(new[0]), "rb", buffering=0) as original,
        import_module("tempfile").TemporaryFile(dir=beside, buffering=0) as copy,
    ):
        while os.sendfile(copy.fileno(), original.fileno(), None, _COPY_STEP):
            pass
        for descriptor in new:
            _reopen(descriptor, _link(copy.fileno()))


def _reopen(descriptor: int, path: str) -> None:
    own = os.open(path, fcntl(descriptor, F_GETFL) & _KEPT_FLAGS)
    try:
        os.lseek(own, os.lseek(descriptor, 0, os.SEEK_CUR), os.SEEK_SET)
        os.dup2(own, descriptor, os.get_inheritable(descriptor))
    finally:
        os.close(own)


def _is_datagram(opened: socket.socket) -> bool:
    return opened.getsockopt(socket.SOL_SOCKET, socket.SO_TYPE) == socket.SOCK_DGRAM


def _peer(opened: socket.socket) -> str | bytes | tuple[object, ...] | None:
    try:
        peer: str | bytes | tuple[object, ...] = opened.getpeername()
    except OSError:
        return None
    return peer


def _can_be_renewed(opened: socket.socket) -> bool:
    """Not half of a pair, and not bound to an address at which others expect it."""
    if opened.family == socket.AF_UNIX:
        return not opened.getsockname() and _peer(opened) != ""
    if opened.family not in _FAMILIES:
        return False
    low, high = map(int, Path("/proc/sys/net/ipv4/ip_local_port_range").read_bytes().split())
    port: int = opened.getsockname()[1]
    return port == 0 or low <= port <= high


def _renew_if_datagram(descriptor: int) -> None:
    with sockets.borrow(descriptor) as shared:
        if not _is_datagram(shared) or not _can_be_renewed(shared):
            return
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
            if peer := _peer(shared):
                own.connect(peer)
            own.setblocking(os.get_blocking(descriptor))
            os.dup2(own.fileno(), descriptor, os.get_inheritable(descriptor))
