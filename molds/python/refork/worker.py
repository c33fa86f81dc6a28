"""The worker: serves requests, and obeys orders between them."""

import sys
from time import thread_time_ns

from refork import heap, holdings, live_memory, mutexes, origins, wire
from refork.guard import GUARD
from refork.orders import Order
from refork.process import Process
from refork.single import SingleRequest
from refork.stacks import Stacks
from refork.threads import ThreadPool


class Worker:
    def __init__(self, process: Process, order: Order) -> None:
        self._process = process
        self._has_let_go = False
        requests = process.private.enter_context(wire.channel(order.descriptors.pop()))
        threads = order.number("threads", 1)
        self._model = (
            ThreadPool(process, requests, threads)
            if threads > 1
            else SingleRequest(process, requests)
        )
        origins.handlers = self._model.handlers
        self._stacks = Stacks(process, self._model.handlers)

        process.hooks.run("after_worker_fork", process.identity)
        process.hooks.run("after_worker_ready", process.identity)
        process.libraries.after_hooks()
        heap.GC_CLOCK.start()
        signals = self._stacks.trap()
        self._live_memory = live_memory.size()
        self._model.start()
        process.report_ready(collects=heap.COLLECTS, separates=True, **signals)

    def run(self) -> Order:
        """Returns only in a new mold, with the order that forked it."""
        while True:
            order = self._model.serve_until_order()
            if order.verb in ("credit", "cancel"):
                self._model.flow.apply(order)
            elif order.verb == "collect":
                self._collect(trim=bool(order.number("trim")))
            elif order.verb == "timeout":
                self._stacks.time_out(order.number("request"), sys._current_frames())
            elif order.verb == "stacks":
                self._stacks.report(sys._current_frames())
            elif order.verb == "exit":
                self._process.finish_and_exit(order, "before_worker_exit")
            elif order.verb == "prepare":
                if fork := self._promote(order):
                    return fork
                self._model.start()

    def _collect(self, *, trim: bool) -> None:
        started = thread_time_ns()
        heap.collect(trim=trim)
        before, self._live_memory = self._live_memory, live_memory.size()
        kept = self._live_memory - before if before and self._live_memory else None
        cpu = (thread_time_ns() - started) // 1000
        self._process.orders.report("collected", cpu=cpu, kept=kept)

    def _promote(self, order: Order) -> Order | None:
        """Stop serving and fork a mold, unless something speaks against it."""
        process = self._process
        try:
            self._prepare(order)
        except BaseException as error:
            process.orders.report_error("refused", error)
        else:
            process.orders.report("prepared")
            while (order := process.waiter.next_order()).verb not in ("fork", "resume", "exit"):
                pass
            if order.verb == "fork" and process.fork(order):
                return order
        finally:
            GUARD.release()
        if self._has_let_go:
            self._has_let_go = False
            process.libraries.after_fork_in_parent()
        if order.verb == "exit":
            process.finish_and_exit(order, "before_worker_exit")
        return None

    def _prepare(self, order: Order) -> None:
        process = self._process
        thread_ids = holdings.python_thread_ids()
        process.libraries.load()
        self._model.stop()
        process.take_guard(order)
        process.hooks.run("before_fork", process.identity)
        # An unreachable connection closes now, and an unreachable session gives its own back.
        heap.collect()
        self._has_let_go = True
        process.libraries.before_fork(promoting=True)
        process.report_connections()
        process.report_holdings(holdings.of_worker(process.libraries, thread_ids))
        if process.audit:
            for finding in dict.fromkeys(mutexes.held()):
                process.orders.report("finding", **finding._asdict())
