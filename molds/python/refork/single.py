"""One request at a time, on the main thread."""

import signal
from socket import socket

from refork import signals
from refork.flow import InlineFlow
from refork.handler import Handler
from refork.orders import Order
from refork.process import Process


class SingleRequest:
    def __init__(self, process: Process, requests: socket) -> None:
        self._waiter = process.waiter
        self._descriptor = requests.fileno()
        self.flow = InlineFlow(process.window, process.orders)
        self.handlers = [Handler(process, requests, self.flow, multithread=False)]

    def trap_cut(self) -> int:
        signal.signal(signals.CUT, self.flow.cut)
        return signals.CUT

    def start(self) -> None:
        self._waiter.watch(self._descriptor)

    def stop(self) -> None:
        self._waiter.unwatch(self._descriptor)

    def serve_until_order(self) -> Order:
        serve_waiting, wait = self.handlers[0].serve_waiting, self._waiter.wait
        while (order := wait()) is None:
            if not serve_waiting():
                self.stop()
        return order
