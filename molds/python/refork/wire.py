"""What both channels have in common, and the layout of messages on the request channel."""

from array import array
from collections.abc import Sequence
from mmap import MAP_PRIVATE, mmap
from socket import CMSG_SPACE, MSG_CMSG_CLOEXEC, MSG_DONTWAIT, SOCK_NONBLOCK, socket
from struct import Struct

PROTOCOL = 1
MAX_MESSAGE = 160 * 1024
DESCRIPTOR_SPACE = CMSG_SPACE(2 * array("i").itemsize)
RECEIVE_FLAGS = int(MSG_DONTWAIT | MSG_CMSG_CLOEXEC)

# kind, flags, status, request, count, length, first, second
HEADER = Struct("<BBHIIIII")
MAX_PAYLOAD = MAX_MESSAGE - HEADER.size
MAX_NUMBER = 2**32 - 1

REQUEST, HINTS, HEAD, BODY, FILE, ABORT, EXTEND = b"RIHBFAT"
END, DONE = 1, 2


def wrap(descriptor: int) -> socket:
    """A socket object for `descriptor`, whose mode stays as it is.

    Without SOCK_NONBLOCK, an app's `setdefaulttimeout` would make the descriptor non-blocking.
    """
    return socket(type=SOCK_NONBLOCK, proto=0, fileno=descriptor)


def channel(descriptor: int) -> socket:
    opened = wrap(descriptor)
    opened.setblocking(True)
    opened.set_inheritable(False)
    return opened


def descriptors(ancillary: Sequence[tuple[int, int, bytes]]) -> list[int]:
    return [descriptor for _, _, data in ancillary for descriptor in array("i", data)]


def receive_buffer() -> mmap:
    """Unlike a bytearray, this takes memory only as requests fill it, and slices to bytes."""
    return mmap(-1, MAX_MESSAGE, MAP_PRIVATE)
