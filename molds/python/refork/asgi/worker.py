"""The worker of an ASGI app: many requests at once, on an event loop that its forks carry on."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, NoReturn, TypeVar

from refork import holdings, sockets
from refork.adapters import Holding
from refork.asgi import lifespan, loops
from refork.asgi.balance import Balance
from refork.asgi.calls import Calls
from refork.asgi.lifespan import Lifespan
from refork.asgi.stacks import Stacks
from refork.asgi.tasks import Task, Tasks, Work
from refork.asgi.websocket import Websocket
from refork.errors import ReforkError
from refork.guard import GUARD
from refork.orders import Order
from refork.process import Process
from refork.worker import Worker

_Result = TypeVar("_Result")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.1
# Turns of the loop in which a new task gets to its first wait, and a transport closes its socket.
_SETTLING_TURNS = 5
# Seconds for tasks to react to being cancelled, and for a library to close its connections.
_LAST_WORDS = 1.0
_CLOSING_TRIES = 6
_MOST_NAMED = 5
_LIBUV_THREAD = "libuv-worker"
_ADVICE = "Let it end sooner, or start it in the app's lifespan"
_TASK_ADVICE = (
    "Let it wait between two jobs, as the first or the last step of its `while True`. If it may be "
    "cancelled at any time, set `asgi.lifespan: restart`"
)
_WEBSOCKET_ADVICE = "Nothing is needed: only what this route loads goes unshared"


class Carried(NamedTuple):
    """What the generation-0 mold makes, and every worker takes over from its ancestors."""

    loop: asyncio.AbstractEventLoop
    lifespan: Lifespan
    tasks: Tasks
    balance: Balance
    # It has the `asgi` settings.
    boot: Order


def set_up(process: Process, boot: Order) -> None:
    if boot.number("threads") > 1:
        raise ReforkError(
            "`threads` is not for ASGI apps: a worker runs up to `tasks` requests at once"
        )
    loop = loops.serving = loops.get(bool(boot.number("uvloop")))
    own = Lifespan(process.app, loop, process.orders)
    tasks = Tasks(loop, own)
    tasks.unlist()
    carried = Carried(loop, own, tasks, Balance(own, tasks), boot)
    process.is_asgi = True
    process.runtime += " with uvloop" if loops.is_uvloop(loop) else " with asyncio"
    process.renew_loop = partial(loops.renew, loop)
    process.worker_class = partial(AsgiWorker, carried)


class AsgiWorker(Worker):
    def __init__(self, carried: Carried, process: Process, order: Order) -> None:
        super().__init__(process, order)
        self._loop, self._lifespan, self._tasks, self._balance, boot = carried
        self._choice = boot.text("lifespan")
        self._calls = Calls(process, self._channel, self._loop, self._lifespan, boot)
        self._stacks = Stacks(process, self._loop, self._calls)
        # The order that ends the serving.
        self._last_order: asyncio.Future[Order] = self._loop.create_future()
        self._has_timed_out = False
        # What the loop is being run for.
        self._own_task: Any = None
        # The last look at this worker found every standing task idle.
        self._was_idle = False
        if self._balance.must_repeat:
            self._tasks.abandon_lifespan()
            self._lifespan.abandon()
        self._tasks.list_again()
        process.hooks.wait_for = self._run
        process.private.callback(setattr, process.hooks, "wait_for", None)

        self._run_first_hooks()
        signals = self._stacks.trap()
        # Unlike what the hooks have started, what the lifespan starts will not come back in a fork.
        process.orders.report("settled")
        if process.waiter.next_order_of("resume", "exit").verb == "exit":
            process.exit()
        self._resume()
        self._report_ready(signals, restarts_lifespan=self._choice == "restart")

    def _serve(self) -> Order:
        self._last_order = self._loop.create_future()
        self._calls.forget_idle_time()
        self._watch(self._channel.fileno(), self._calls.read)
        try:
            while not self._last_order.done():
                with suppress(asyncio.CancelledError):  # An app may cancel every task.
                    self._run_taking_orders(asyncio.wait([self._last_order]))
        finally:
            self._loop.remove_reader(self._channel)
        return self._last_order.result()

    def _pause(self, order: Order) -> None:
        # The other half of the wait is for the guard.
        deadline = self._loop.time() + order.number("wait") / 2000
        self._run_taking_orders(self._drain(deadline))
        if GUARD.is_held_here():
            raise ReforkError("a task stayed inside refork.prevent_fork() for too long")
        self._process.take_guard(order)
        self._process.hooks.run("before_fork", self._process.identity)
        # What is still running needs the lifespan, and makes this worker unfit anyway.
        if self._choice == "restart" and not self._unfinished():
            self._run(self._lifespan.stop())
            self._run(_cancel(self._tasks.of_lifespan()))

    def _let_go(self) -> Iterable[Holding]:
        super()._let_go()
        self._run(_within(_LAST_WORDS, self._close_connections()))
        own = list(self._holdings())
        self._tasks.unlist()
        return own

    def _resume(self) -> None:
        self._tasks.list_again()
        if self._choice != "off" and not self._lifespan.has_started:
            if self._choice == "restart":
                self._start_up(None)
                self._tasks.are_idle()
            else:
                self._start_up_in_balance()

    def _start_up(self, advice: str | None) -> None:
        self._run(self._lifespan.start(advice))
        self._run(_settle())
        self._lifespan.watch()

    def _start_up_in_balance(self) -> None:
        with self._balance.starting_up() as faults:
            self._start_up(lifespan.ADVICE)
        if faults:
            if self._balance.reached_out:
                self._shut_down()
            raise ReforkError(f"the app's lifespan cannot start up again: {', and '.join(faults)}")

    def _shut_down(self) -> None:
        """A task that began a round now would be cancelled in the middle of it. But the shutdown
        may be waiting for that task, so the hold is short."""
        self._process.guard_exit()
        release = self._tasks.hold_idle()
        self._loop.call_later(_LAST_WORDS, release)
        try:
            if self._lifespan.has_started:
                self._run(self._lifespan.stop())
        except ReforkError as error:
            self._process.orders.log_error(error)
        self._run(_cancel(self._tasks.all(), then=release))

    def _exit(self, order: Order) -> NoReturn:
        self._tasks.list_again()
        self._process.finish_and_exit(order, "before_worker_exit", self._wind_down)

    def _run(self, awaitable: Awaitable[_Result]) -> _Result:
        future: asyncio.Future[_Result] = asyncio.ensure_future(awaitable, loop=self._loop)
        self._own_task = future
        with loops.woken_by_signals(self._loop):
            while not future.done():
                try:
                    self._loop.run_until_complete(future)
                except BaseException as error:
                    self._process.exit_if_forked_by_app(error)
                    # Any task can end the run with SystemExit, or by stopping the loop.
                    if self._loop.is_closed():
                        raise
                    if not future.done():
                        self._process.orders.log_error(error, "on the event loop")
        return future.result()

    def _run_taking_orders(self, awaitable: Awaitable[_Result]) -> _Result:
        descriptor = self._process.orders.fileno()
        self._watch(descriptor, self._take_order)
        try:
            return self._run(awaitable)
        finally:
            self._loop.remove_reader(descriptor)

    def _watch(self, channel: int, read: Callable[[], None]) -> None:
        self._loop.add_reader(channel, read)
        os.set_blocking(channel, True)  # uvloop has changed that, and sends must wait for room.

    def _take_order(self) -> None:
        orders = self._process.orders
        if not (order := orders.receive()):
            return
        if order.verb == "ping":
            orders.report("pong")
        elif order.verb == "credit":
            self._calls.credit(order.number("request"), order.number("bytes"))
        elif order.verb == "cancel":
            self._calls.cancel(order.number("request"))
        elif order.verb == "collect":
            # A full collection would hold up whatever else is on the loop.
            self._collect(order, only_youngest=True)
            self._calls.forget_idle_time()
        elif order.verb == "describe":
            self._describe([*self._jobs(), *self._loop_threads()])
        elif order.verb == "timeout":
            self._has_timed_out = True
            self._stacks.time_out(order.number("request"))
        elif self._last_order.done():
            orders.deferred.append(order)
        elif order.verb in ("prepare", "exit"):
            self._last_order.set_result(order)

    def _unfinished(self) -> list[Work]:
        own: set[Task] = {exchange.task for exchange in self._calls.running.values()}
        own |= set(filter(None, [asyncio.current_task(self._loop), self._own_task]))
        work = list(self._tasks.unfinished(besides=own))
        if self._choice == "restart":  # Which is the app's word that its tasks may be cancelled.
            work = [each for each in work if not each.is_standing or each.due < float("inf")]
        for request, exchange in self._calls.running.items():
            scope = exchange.scope
            origin = request, scope.get("method", "GET"), scope["raw_path"]
            if isinstance(exchange, Websocket) and not exchange.is_gone:
                work.append(Work("an open websocket", origin, due=float("inf")))
            else:
                work.append(Work("work that follows a response", origin))
        return work

    async def _drain(self, deadline: float) -> None:
        """Wait for the work that may end by then."""
        for pause in _pauses():
            work = self._unfinished()
            is_futile = any(each.due > deadline for each in work if each.request)
            if not (work or GUARD.is_held_here()) or is_futile or self._loop.time() >= deadline:
                return
            await asyncio.sleep(pause)

    async def _close_connections(self) -> None:
        """The lifespan's tasks run meanwhile, and one may be using a connection for a moment."""
        for pause in islice(_pauses(), _CLOSING_TRIES):
            await self._process.libraries.close_on_loop()
            await _settle()
            if not any(sockets.connections()) and self._tasks.are_idle():
                return
            await asyncio.sleep(pause)

    def _holdings(self) -> Iterator[Holding]:
        yield from self._balance.holdings()
        for work in self._unfinished():
            name, advice = f"{work.name}, which would run again in every fork", _ADVICE
            if work.is_standing:
                name, advice = f"{work.name}, which may be in the middle of its work", _TASK_ADVICE
            elif "websocket" in work.name:
                advice = _WEBSOCKET_ADVICE
            yield Holding(
                "library",
                verdict="passing" if work.is_passing() else "unsafe",
                name=name,
                advice=advice,
                library=work.library or "the app",
                line=work.line,
            )._replace(**work.origin())
        for exchange in self._calls.running.values():
            if isinstance(exchange, Websocket) and exchange.transport and not exchange.is_gone:
                yield Holding(
                    "descriptor", exchange.transport.get_extra_info("socket").fileno(), "safe"
                )
        yield from self._loop_threads()

    def _jobs(self) -> Iterator[Holding]:
        """What is left of requests that are over. The monitor knows of the others."""
        running, self._was_idle = self._calls.running, self._tasks.are_idle()
        for work in self._unfinished():
            if not work.request or work.request[0] not in running:
                job = Holding(
                    "job", verdict="passing" if work.is_passing() else None, name=work.name
                )
                yield job._replace(**work.origin())

    def _loop_threads(self) -> Iterator[Holding]:
        if loops.is_uvloop(self._loop):
            is_busy = loops.has_native_work(self._loop)
            for thread in holdings.other_threads():
                if thread.name == _LIBUV_THREAD and not thread.python:
                    yield thread.holding("passing" if is_busy else "safe")

    def _wind_down(self, order: Order) -> float:
        began = self._loop.time()
        finish, grace = order.number("finish") / 1000, order.number("grace") / 1000
        self._run_taking_orders(self._finish(began + finish, began + grace))
        # A stream that was cut off may still hold what the lifespan is about to close.
        self._run(_cancel({exchange.task for exchange in self._calls.running.values()}))
        # Meanwhile a standing task may have begun another round.
        while self._awaited(began + finish, 0, only_standing=True):
            self._run_taking_orders(asyncio.sleep(_FIRST_PAUSE))
        self._shut_down()
        self._run(_within(_LAST_WORDS, self._loop.shutdown_asyncgens()))
        # The thread of a request that has timed out may never end.
        left = max(began + finish - self._loop.time(), 0)
        return min(left, grace) if self._has_timed_out else left

    def _awaited(
        self, deadline: float, end_of_grace: float, *, only_standing: bool = False
    ) -> list[str]:
        names = []
        for work in self._unfinished():
            if work.is_standing:
                # One that never rests has pinned its worker, so this exit is no refork's.
                until = deadline if self._was_idle or work.due < deadline else 0
            else:
                until = deadline if work.due < deadline else end_of_grace
            if self._loop.time() < until and (work.is_standing or not only_standing):
                names.append(work.name)
        return names

    async def _finish(self, deadline: float, end_of_grace: float) -> None:
        # Most requests are through a moment after their response.
        await _settle()
        if names := self._awaited(deadline, end_of_grace):
            self._process.orders.report("finishing", work=", ".join(names[:_MOST_NAMED]))
        for pause in _pauses():
            if not self._awaited(deadline, end_of_grace):
                break
            await asyncio.sleep(pause)
        if lost := [work.name for work in self._unfinished() if work.due < float("inf")]:
            message = f"exiting with work unfinished: {', '.join(lost[:_MOST_NAMED])}"
            self._process.orders.report("log", level="warn", message=message)


def _pauses() -> Iterator[float]:
    pause = _FIRST_PAUSE
    while True:
        yield pause
        pause = min(2 * pause, _LONGEST_PAUSE)


async def _settle() -> None:
    for _ in range(_SETTLING_TURNS):
        await asyncio.sleep(0)


async def _within(seconds: float, awaitable: Awaitable[object]) -> None:
    with suppress(asyncio.TimeoutError):
        await asyncio.wait_for(awaitable, seconds)


async def _cancel(tasks: set[Task], then: Callable[[], None] = lambda: None) -> None:
    cancelled = [task for task in tasks if task.cancel()]
    then()
    if cancelled:
        await asyncio.wait(cancelled, timeout=_LAST_WORDS)
