"""Flow control: how many body bytes each response may still send."""

from collections import deque
from select import POLLIN, poll
from threading import Condition
from types import FrameType

from refork import callers
from refork.orders import Order, Orders


class ClientGoneError(BrokenPipeError):
    """The response can no longer be delivered."""

    def __init__(self) -> None:
        super().__init__("the client has gone")


class Flow:
    """For threads that write responses while another one reads the orders."""

    def __init__(self, window: int) -> None:
        self.window = window
        self._changed = Condition()
        self._credit: dict[int, int] = {}
        # A `cancel` can come before its response's first write, or after its last.
        self._cancelled: deque[int] = deque(maxlen=1024)

    def apply(self, order: Order) -> None:
        request = order.number("request")
        with self._changed:
            if request in self._credit:
                if order.verb == "credit":
                    self._credit[request] += order.number("bytes")
                else:
                    del self._credit[request]
                self._changed.notify_all()
            elif order.verb == "cancel":
                self._cancelled.append(request)

    def open(self, request: int) -> None:
        with self._changed:
            if request not in self._cancelled:
                self._credit[request] = self.window

    def close(self, request: int) -> None:
        with self._changed:
            self._credit.pop(request, None)

    def take(self, request: int, wanted: int) -> int:
        """Wait for leave to send some of `wanted` bytes, and return how many."""
        with self._changed:
            while wanted and self._credit.get(request) == 0:
                self._wait()
            if request not in self._credit:
                raise ClientGoneError
            granted = min(wanted, self._credit[request])
            self._credit[request] -= granted
            return granted

    def _wait(self) -> None:
        self._changed.wait()


class InlineFlow(Flow):
    """For a worker with one thread, which has to read the orders as it writes."""

    def __init__(self, window: int, orders: Orders) -> None:
        super().__init__(window)
        self._orders = orders
        self._poll = poll()
        self._poll.register(orders, POLLIN)

    def take(self, request: int, wanted: int) -> int:
        self._read_orders(0)
        return super().take(request, wanted)

    def cut(self, _number: int, frame: FrameType | None) -> None:
        """A signal's handler: break off the open stream, wherever the app waits."""
        # In this module an exception could lose an order, and `cancel` is about to be read.
        is_here = any(callers.module_of(each) == __name__ for each in callers.outwards(frame))
        if self._credit and not is_here:
            self._credit.clear()
            raise ClientGoneError

    def _wait(self) -> None:
        self._read_orders(None)

    def _read_orders(self, timeout: int | None) -> None:
        if not self._poll.poll(timeout):
            return
        while order := self._orders.receive():
            if order.verb in ("credit", "cancel"):
                self.apply(order)
                continue
            self._orders.deferred.append(order)
            if order.verb == "exit":
                self._credit.clear()
