"""The order channel: orders from the monitor, and reports to it."""

import os
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

from refork import errors, wire

# Leaves room in one message for a message and a backtrace.
_MAX_VALUE = 64 * 1024
# Orders are short; the longest holds two paths.
_MAX_ORDER = 32 * 1024


class Order(NamedTuple):
    verb: str
    keys: dict[str, str]
    descriptors: list[int]

    def text(self, key: str) -> str:
        return self.keys.get(key, "")

    def number(self, key: str, default: int = 0) -> int:
        return int(self.keys.get(key) or default)

    def close_descriptors(self) -> None:
        while self.descriptors:
            os.close(self.descriptors.pop())


class Orders:
    """This process's channel. One thread receives, and any thread or signal handler may report."""

    def __init__(self, descriptor: int) -> None:
        self._socket = wire.channel(descriptor)
        # Orders that came in the middle of a response, for the main loop to take next.
        self.deferred: deque[Order] = deque()
        # By verb: what carries out an order as soon as it is read, whatever else is under way.
        self.at_once: dict[str, Callable[[Order], None]] = {}

    def fileno(self) -> int:
        return self._socket.fileno()

    def close(self) -> None:
        self._socket.close()

    @property
    def closed(self) -> bool:
        """True only in a process that the app forked."""
        return self.fileno() < 0

    def switch_to(self, descriptor: int) -> None:
        self.close()
        self._socket = wire.channel(descriptor)
        self.deferred.clear()

    def receive(self) -> Order | None:
        """The next order, if one is waiting and is not carried out at once.

        Exits once the monitor has given this process up.
        """
        try:
            data, ancillary, _, _ = self._socket.recvmsg(
                _MAX_ORDER, wire.DESCRIPTOR_SPACE, wire.RECEIVE_FLAGS
            )
        except BlockingIOError:
            return None
        except OSError:
            data = b""
        if not data:
            os._exit(1)
        verb, *fields = os.fsdecode(data).split("\0")
        keys = dict(zip(fields[::2], fields[1::2], strict=False))
        order = Order(verb, keys, wire.descriptors(ancillary))
        if carry_out := self.at_once.get(verb):
            carry_out(order)
            return None
        return order

    def report(self, verb: str, **keys: object) -> None:
        fields = [verb.encode()]
        for key, value in keys.items():
            if value is not None:
                fields += [key.encode(), _encode(value)]
        # If the monitor has gone, the next `receive` finds out.
        with suppress(OSError):
            wire.send_report(self._socket, fields)

    def report_error(self, verb: str, error: BaseException) -> None:
        self.report(verb, error=errors.summary(error), backtrace=errors.backtrace(error) or None)

    def log_error(
        self, error: BaseException, context: str = "", request: int | None = None
    ) -> None:
        self.report(
            "log",
            level="error",
            message=f"{context}: {errors.summary(error)}" if context else errors.summary(error),
            backtrace=errors.backtrace(error) or None,
            request=request,
        )


def _encode(value: object) -> bytes:
    text = str(int(value) if isinstance(value, bool) else value)
    data = text.replace("\0", "\\0").encode(errors="backslashreplace")
    if len(data) <= _MAX_VALUE:
        return data
    # A traceback says the most at its two ends.
    cut = data[: _MAX_VALUE // 2] + b"\n...\n" + data[-_MAX_VALUE // 2 :]
    return cut.decode(errors="ignore").encode()
