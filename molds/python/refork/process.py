"""What every role has: the loaded app, the channel to the monitor, forking and exiting."""

import atexit
import errno
import os
import sys
import threading
import weakref
from collections.abc import Callable, Container, Iterable
from contextlib import ExitStack
from time import sleep
from typing import Any, NoReturn, Protocol

from refork import (
    background,
    errors,
    generators,
    libraries,
    origins,
    separation,
    signals,
    sockets,
    wire,
)
from refork.adapters import Holding
from refork.errors import ReforkError
from refork.exit_guard import ExitGuard
from refork.guard import GUARD
from refork.hooks import Hooks, Identity
from refork.inheritance import Inheritance
from refork.jobs import Program
from refork.libraries import Libraries
from refork.orders import Order, Orders
from refork.signals import Waiter
from refork.sockets import Connection
from refork.state import State
from refork.title import set_title


class Role(Protocol):
    def run(self) -> Order: ...


class Process:
    """Made once, in the generation-0 mold, and inherited by all its descendants."""

    app: Callable[..., Any]
    hooks: Hooks
    jobs: dict[str, Program]
    # In a fork.
    start_order: Order
    worker_class: Callable[["Process", Order], Role]

    def __init__(self, orders: Orders) -> None:
        self.orders = orders
        self.waiter = Waiter(orders)
        self.inheritance = Inheritance(orders)
        self.libraries = Libraries(orders, self.inheritance)
        self.state = State(orders, self.inheritance)
        self.identity = Identity(None, 0, os.getpid(), "main")
        self.root = os.getpid()
        self.window = 0
        self.audit = False
        self.runtime = f"python {sys.version.split()[0]}"
        self.is_asgi = False
        # Gives a new process an event loop that is its own.
        self.renew_loop: Callable[[], None] = lambda: None
        # What this process has open for its role, and no child may keep.
        self.private = ExitStack()
        self.private.callback(self.waiter.close)
        self._forking_thread: int | None = None
        self._exit_guard: ExitGuard | None = None
        GUARD.on_unsafe = self._report_mark
        os.register_at_fork(
            before=self._before_any_fork,
            after_in_parent=self._after_any_fork,
            after_in_child=self._in_any_child,
        )

    def report_ready(self, **keys: object) -> None:
        self.waiter.trap()  # Again, in case the app or a hook has put its own handlers in.
        self.orders.report(
            "ready", protocol=wire.PROTOCOL, runtime=self.runtime, asgi=self.is_asgi or None, **keys
        )

    def report_connections(self, among: Container[Connection] | None = None) -> None:
        for connection in sockets.connections():
            if among is None or connection in among:
                self.orders.report("connection", **connection._asdict())

    def report_descriptors(self) -> None:
        for kind, descriptor in separation.facts():
            self.orders.report("holding", kind=kind, id=descriptor)

    def report_holdings(self, holdings: Iterable[Holding]) -> None:
        for holding in holdings:
            self.orders.report("holding", **holding._asdict())

    def take_guard(self, order: Order) -> None:
        """The caller releases the guard, also if this fails."""
        wait = order.number("wait")
        if not GUARD.take(wait / 1000):
            raise ReforkError(f"a thread stayed inside refork.prevent_fork() for over {wait} ms")
        if order.verb == "prepare":
            self.orders.report("guarded")

    def fork(self, order: Order) -> bool:
        """Carry out a `fork` order. Returns twice: True in the child, once it is told to start."""
        self.libraries.at_each_fork()
        self.state.at_fork()
        libraries.flush_standard_streams()
        signals.block()
        self._forking_thread = threading.get_ident()
        try:
            go_between = _fork_twice(lambda: self._separate(order))
        except OSError as error:
            go_between = None
            self.orders.report("refused", error=f"cannot fork: {error.strerror}")
        else:
            self.inheritance.note_fork(as_parent=go_between is None)
            if go_between is None:
                self.orders.report("forked")
        self._forking_thread = None
        if go_between is None:
            signals.unblock()
            order.close_descriptors()
            self.libraries.after_each_fork()
            return False
        self._become_child(order, go_between)
        return True

    def exit(self, status: int = 0) -> NoReturn:
        """Exit without tearing the interpreter down, which would say goodbye on shared sockets."""
        try:
            libraries.flush_standard_streams()
        finally:
            os._exit(status)

    def finish_and_exit(
        self,
        order: Order,
        hook: str | None = None,
        wind_down: Callable[[Order], float] | None = None,
    ) -> NoReturn:
        """Exit as a Python program does. A worker, which has a `hook`, also flushes libraries and
        gives daemon threads a grace. `wind_down` ends an event loop, and returns the seconds that
        are left for other work."""
        try:
            if hook:
                self.hooks.run_or_log(hook, self.identity)
            finish = wind_down(order) if wind_down else order.number("finish") / 1000
            self.libraries.look_around()
            grace = order.number("grace") / 1000 if hook else 0
            has_work = self.state.watch_work() if grace else lambda _: False
            background.finish(self.orders, self.libraries, has_work, finish, grace)
            if hook:
                self.libraries.at_exit()
            self.guard_exit()
            atexit._run_exitfuncs()
            self.libraries.after_exit_handlers()
        except BaseException as error:
            self.orders.log_error(error, "exiting")
        finally:
            self.exit()

    def run_job(self, name: str) -> NoReturn:
        program = self.jobs[name]
        self.libraries.after_hooks()
        self.private.close()
        signals.restore_steering()
        program.prepare()
        self.orders.report("ready", protocol=wire.PROTOCOL, runtime=self.runtime)
        status = 0
        try:
            program.run()
        except BaseException as error:
            status = errors.exit_status(error)
            if not isinstance(error, SystemExit):
                self.orders.report_error("failed", error)
        # As at the end of any Python program, but for what other processes still use.
        try:
            vars(threading)["_shutdown"]()
            self.libraries.look_around()
            self.libraries.at_exit()
            self.guard_exit()
            atexit._run_exitfuncs()
            self.libraries.after_exit_handlers()
        finally:
            self.exit(status)

    def guard_exit(self) -> None:
        """From here on, this thread removes and kills nothing that other processes use."""
        if not self._exit_guard:
            self._exit_guard = ExitGuard(self.inheritance)
            self._exit_guard.install()

    def exit_if_forked_by_app(self, error: BaseException | None = None) -> None:
        """End a child of the app's that has come back out of the app."""
        if not self.orders.closed:
            return
        self.exit(errors.exit_status(error) if error else 0)

    def _separate(self, order: Order) -> None:
        for error in separation.separate(order.text("separate")):
            self.orders.report("log", level="warn", message=str(error))
            # A promotion can be done without. A worker cannot.
            if order.text("role") == "mold":
                raise OSError(errno.EBUSY, str(error))

    def _become_child(self, order: Order, go_between: int) -> None:
        self.private.close()
        self.orders.switch_to(order.descriptors.pop(0))
        self.waiter = Waiter(self.orders)
        self.private.callback(self.waiter.close)
        self.waiter.trap()
        role = order.text("role")
        nr = order.number("id") if role == "worker" else None
        self.identity = Identity(nr, order.number("generation"), os.getpid(), order.text("pool"))
        set_title(order.text("title"))
        origins.forget_parents()
        self.state.in_child()
        generators.reseed()
        _disown_finalizers()
        while os.getppid() == go_between:
            sleep(0.0002)
        self.report_connections()
        self.orders.report("spawned", pid=os.getpid())
        signals.unblock()
        if (start := self.waiter.next_order_of("start", "exit")).verb == "exit":
            self.exit()
        self.start_order = start
        sockets.sever(int(number) for number in start.text("sever").split(",") if number)
        self.renew_loop()
        self.libraries.in_child(role)

    def _report_mark(self, reason: str) -> None:
        _, method, path = origins.request() or (None, None, None)
        self.orders.report("unforkable", reason=reason, method=method, path=path)

    # These three run at every fork, and act only on the app's own.

    def _before_any_fork(self) -> None:
        if self._forking_thread != threading.get_ident():
            signals.block()

    def _after_any_fork(self) -> None:
        if self._forking_thread != threading.get_ident():
            signals.unblock()

    def _in_any_child(self) -> None:
        if self._forking_thread != threading.get_ident():
            self.orders.close()
            self.private.close()
            signals.unblock()


def _fork_twice(in_between: Callable[[], None]) -> int | None:
    """Returns None in the parent, and the pid of the process in between in the grandchild."""
    if child := os.fork():
        try:
            status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        except ChildProcessError:  # The app reaps its children, or ignores SIGCHLD.
            status = 0
        if status > 0:
            raise OSError(status, os.strerror(status))
        return None
    go_between = os.getpid()
    try:
        in_between()
        if os.fork():
            os._exit(0)
    except Exception as error:
        os._exit(getattr(error, "errno", None) or 1)
    return go_between


def _disown_finalizers() -> None:
    """The process that made an object finalizes it at its exit, and the others do not."""
    for finalizer in list(getattr(weakref.finalize, "_registry", ())):
        finalizer.atexit = False
