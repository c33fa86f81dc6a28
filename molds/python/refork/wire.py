"""What both channels have in common, and the layout of messages on the request channel."""

import os
from array import array
from collections.abc import Sequence
from errno import EMSGSIZE, ENOBUFS, ENOMEM
from mmap import MAP_PRIVATE, mmap
from socket import (
    CMSG_SPACE,
    MSG_CMSG_CLOEXEC,
    MSG_DONTWAIT,
    SCM_RIGHTS,
    SOCK_NONBLOCK,
    SOL_SOCKET,
    socket,
)
from struct import Struct
from time import sleep
from typing import BinaryIO

from refork.errors import ReforkError

PROTOCOL = 1
MAX_MESSAGE = 160 * 1024
DESCRIPTOR_SPACE = CMSG_SPACE(2 * array("i").itemsize)
RECEIVE_FLAGS = int(MSG_DONTWAIT | MSG_CMSG_CLOEXEC)

# kind, flags, status, request, count, length, first, second
HEADER = Struct("<BBHIIIII")
MAX_PAYLOAD = MAX_MESSAGE - HEADER.size
MAX_NUMBER = 2**32 - 1

REQUEST, HINTS, HEAD, BODY, FILE, ABORT, EXTEND, HIJACK, WEBSOCKET, GARBAGE = b"RIHBFATJWG"
END, DONE, PLAIN = 1, 2, 4

NO_ROOM = (EMSGSIZE, ENOBUFS, ENOMEM)
# The kernel may have no memory for a long message, and yet for its halves.
_LONG = 16 * 1024
# Seconds between tries when it has none for a short one.
_PAUSE = 0.01


class TooLongError(ReforkError):
    """A message that the channel does not take in one piece."""


def send(
    to: socket, message: bytes, body: bytes | memoryview = b"", descriptor: int | None = None
) -> None:
    """Send `message` and `body` as one, and wait out a shortage of kernel memory."""
    rights = [] if descriptor is None else [(SOL_SOCKET, SCM_RIGHTS, array("i", [descriptor]))]
    while True:
        try:
            to.sendmsg((message, body), rights)
        except OSError as error:
            if error.errno not in NO_ROOM:
                raise
            if error.errno == EMSGSIZE or len(body) > _LONG:
                size = len(message) + len(body)
                why = f"a reply of {size} bytes does not fit the worker's socket buffer"
                raise TooLongError(why) from None
            sleep(_PAUSE)
        else:
            return


def send_report(to: socket, fields: list[bytes]) -> None:
    """Cut the longest of `fields` until the channel takes them."""
    while True:
        try:
            return send(to, b"\0".join(fields) + b"\0")
        except TooLongError:
            longest = max(fields, key=len)
            half = longest[: len(longest) // 2].decode(errors="ignore").encode()
            fields[fields.index(longest)] = half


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


def open_upload(ancillary: Sequence[tuple[int, int, bytes]]) -> BinaryIO | None:
    """The file of a request's body, if one came with it."""
    for descriptor in descriptors(ancillary):
        os.lseek(descriptor, 0, os.SEEK_SET)
        return os.fdopen(descriptor, "rb")
    return None


def receive_buffer() -> mmap:
    """Unlike a bytearray, this takes memory only as requests fill it, and slices to bytes."""
    return mmap(-1, MAX_MESSAGE, MAP_PRIVATE)
