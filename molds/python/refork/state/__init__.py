"""What belongs to one process and lies in plain memory, where the monitor cannot see it.

This package only gathers evidence. The monitor pools it over the workers, and judges.
"""

from collections.abc import Callable, Iterator
from threading import Thread

from refork import holdings
from refork.hooks import Hooks
from refork.inheritance import Inheritance
from refork.orders import Order, Orders
from refork.state import (
    asks,
    buffers,
    callbacks,
    identities,
    paths,
    revivals,
    source,
    timers,
    variables,
)
from refork.state.variables import Fact


class State:
    def __init__(self, orders: Orders, inheritance: Inheritance) -> None:
        self._orders = orders
        self._inheritance = inheritance
        self._app: object = None

    def watch(self) -> None:
        """Before the app loads."""
        asks.watch()
        callbacks.watch()
        paths.watch(self._inheritance)

    def booted(self, app: object, hooks: Hooks) -> None:
        self._app = app
        callbacks.add_hooks(hooks)
        buffers.note_boot(variables.walk(app, callbacks.roots([])))

    def at_fork(self) -> None:
        paths.share()

    def in_child(self) -> None:
        self._orders.at_once.clear()
        asks.forget_parents()
        paths.forget_parents()

    def in_worker(self) -> None:
        """Its hooks have run."""
        timers.note_start()
        self._orders.at_once["sample"] = self._sample
        for holding in holdings.of_starting_worker():
            self._orders.report("holding", **holding._asdict())

    def report(self, *, promoting: bool) -> None:
        for fact in self._facts(promoting=promoting):
            self._orders.report("holding", **fact)

    def report_or_log(self) -> None:
        try:
            self.report(promoting=False)
        except Exception as error:
            self._orders.log_error(error, "looking at the app's variables")

    def watch_work(self) -> Callable[[Thread], bool]:
        threads = revivals.threads()
        found = variables.walk(self._app, callbacks.roots(threads)) if threads else []
        return revivals.watch_work(found, threads)

    def _sample(self, order: Order) -> None:
        try:
            for fact in self._facts(promoting=False):
                self._orders.report("holding", **fact, after=order.text("after"))
        except Exception as error:
            self._orders.log_error(error, "looking at the app's variables")

    def _facts(self, *, promoting: bool) -> Iterator[Fact]:
        threads = revivals.threads()
        found = variables.walk(self._app, callbacks.roots(threads))
        try:
            yield from buffers.facts(found, threads)
            yield from revivals.facts(found, threads, promoting=promoting)
            yield from timers.facts()
            yield from asks.recurring()
            yield from identities.of_variables(found)
            if promoting:
                yield from identities.of_places(found)
                yield from paths.facts(found)
        finally:
            source.forget()
