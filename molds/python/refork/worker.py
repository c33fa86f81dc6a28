"""What every worker does: serve requests, collect garbage between them, and fork a mold."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from time import thread_time_ns
from typing import NoReturn

from refork import heap, holdings, live_memory, mutexes, wire
from refork.adapters import Holding
from refork.guard import GUARD
from refork.orders import Order
from refork.process import Process


class Worker(ABC):
    def __init__(self, process: Process, order: Order) -> None:
        self._process = process
        self._has_let_go = False
        self._live_memory: int | None = None
        self._channel = process.private.enter_context(wire.channel(order.descriptors.pop()))

    def run(self) -> Order:
        """Returns only in a new mold, with the order that forked it."""
        while True:
            if (order := self._serve()).verb == "prepare":
                order = self._promote(order)
            if order.verb == "fork":
                return order
            if order.verb == "exit":
                self._exit(order)
            self._resume()

    @abstractmethod
    def _serve(self) -> Order:
        """Until the order to prepare or to exit."""

    @abstractmethod
    def _pause(self, order: Order) -> None:
        """Stop what a fork cannot inherit, take the guard and run `before_fork`."""

    @abstractmethod
    def _resume(self) -> None:
        """After `_pause`, also if that has failed."""

    def _let_go(self) -> Iterable[Holding]:
        """Close what libraries hold. Returns what only this kind of worker knows of."""
        self._process.libraries.before_fork(heap.recent_objects, promoting=True)
        return ()

    def _exit(self, order: Order) -> NoReturn:
        self._process.finish_and_exit(order, "before_worker_exit")

    def _run_first_hooks(self) -> None:
        process = self._process
        process.hooks.run("after_worker_fork", process.identity)
        process.hooks.run("after_worker_ready", process.identity)
        process.libraries.after_hooks()
        process.state.in_worker()
        heap.GC_CLOCK.start()

    def _report_ready(self, signals: dict[str, int], *, restarts_lifespan: bool = False) -> None:
        self._live_memory = live_memory.size()
        paired = all(name in self._process.hooks for name in ("before_fork", "after_worker_fork"))
        self._process.report_ready(
            collects=heap.COLLECTS,
            separates=True,
            describes=True,
            samples=True,
            paired_hooks=paired,
            hookless="before_fork" not in self._process.hooks and not restarts_lifespan,
            **signals,
        )

    def _describe(self, own: Iterable[Holding] = ()) -> None:
        """`own` is what only this kind of worker knows of."""
        process = self._process
        process.report_holdings([*holdings.of_serving_worker(process.libraries), *own])
        process.state.report_or_log()
        process.orders.report("described")

    def _collect(self, order: Order, *, only_youngest: bool = False) -> None:
        started = thread_time_ns()
        heap.collect_between_requests(trim=bool(order.number("trim")), only_youngest=only_youngest)
        before, self._live_memory = self._live_memory, live_memory.size()
        kept = self._live_memory - before if before and self._live_memory else None
        cpu = (thread_time_ns() - started) // 1000
        self._process.orders.report("collected", cpu=cpu, kept=kept)

    def _promote(self, order: Order) -> Order:
        """Fork a mold, unless something speaks against it. Only that mold gets `fork` back."""
        process = self._process
        try:
            self._prepare(order)
        except BaseException as error:
            process.orders.report_error("refused", error)
        else:
            process.orders.report("prepared")
            order = process.waiter.next_order_of("fork", "resume", "exit")
            if order.verb == "fork" and process.fork(order):
                return order
        finally:
            GUARD.release()
        if self._has_let_go:
            self._has_let_go = False
            process.libraries.after_fork_in_parent()
        return order if order.verb == "exit" else order._replace(verb="resume")

    def _prepare(self, order: Order) -> None:
        process = self._process
        thread_ids = holdings.python_thread_ids()
        process.libraries.load()
        self._pause(order)
        # An unreachable connection closes now, and an unreachable session gives its own back.
        heap.collect()
        self._has_let_go = True
        own = self._let_go()
        process.report_connections()
        process.report_holdings(holdings.of_worker(process.libraries, thread_ids, own))
        process.report_descriptors()
        process.state.report(promoting=True)
        if process.audit:
            for finding in dict.fromkeys(mutexes.held()):
                process.orders.report("finding", **finding._asdict())
