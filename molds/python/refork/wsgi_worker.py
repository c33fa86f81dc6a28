"""The worker of a WSGI app: one request at a time, or one on each of its threads."""

import sys

from refork import origins
from refork.orders import Order
from refork.process import Process
from refork.single import SingleRequest
from refork.stacks import Stacks
from refork.threads import ThreadPool
from refork.worker import Worker


class WsgiWorker(Worker):
    def __init__(self, process: Process, order: Order) -> None:
        super().__init__(process, order)
        threads = order.number("threads", 1)
        self._model = (
            ThreadPool(process, self._channel, threads)
            if threads > 1
            else SingleRequest(process, self._channel)
        )
        origins.handlers = self._model.handlers
        self._stacks = Stacks(process, self._model.handlers)
        self._run_first_hooks()
        signals = self._stacks.trap()
        if isinstance(self._model, SingleRequest):
            signals["cut_signal"] = self._model.trap_cut()
        self._model.start()
        self._report_ready(signals)

    def _serve(self) -> Order:
        while (order := self._model.serve_until_order()).verb not in ("prepare", "exit"):
            if order.verb in ("credit", "cancel"):
                self._model.flow.apply(order)
            elif order.verb == "collect":
                self._collect(order)
            elif order.verb == "describe":
                self._describe()
            elif order.verb == "timeout":
                self._stacks.time_out(order.number("request"), sys._current_frames())
            elif order.verb == "stacks":
                self._stacks.report(sys._current_frames())
        return order

    def _pause(self, order: Order) -> None:
        self._model.stop()
        self._process.take_guard(order)
        self._process.hooks.run("before_fork", self._process.identity)

    def _resume(self) -> None:
        self._model.start()
