"""What every role has: the loaded app, the channel to the monitor, forking and exiting."""

import atexit
import os
import sys
import threading
import weakref
from contextlib import ExitStack
from time import sleep
from typing import NoReturn

from refork import errors, generators, libraries, signals, sockets, wire
from refork.errors import ReforkError
from refork.guard import GUARD
from refork.hooks import Hooks, Identity
from refork.libraries import Libraries
from refork.loader import App
from refork.orders import Order, Orders
from refork.signals import Waiter
from refork.title import set_title

_DEFAULT_GUARD_WAIT_MS = 3000


class Process:
    """Made once, in the generation-0 mold, and inherited by all its descendants."""

    app: App
    hooks: Hooks

    def __init__(self, orders: Orders) -> None:
        self.orders = orders
        self.waiter = Waiter(orders)
        self.libraries = Libraries(orders)
        self.identity = Identity(None, 0, os.getpid(), "main")
        self.window = 0
        self.audit = False
        # What this process has open for its role, and no child may keep.
        self.private = ExitStack()
        self.private.callback(self.waiter.close)
        self._forking_thread: int | None = None
        GUARD.on_unsafe = lambda reason: orders.report("unforkable", reason=reason)
        os.register_at_fork(
            before=self._before_any_fork,
            after_in_parent=self._after_any_fork,
            after_in_child=self._in_any_child,
        )

    def report_ready(self, **keys: object) -> None:
        self.waiter.trap()  # Again, in case the app or a hook has put its own handlers in.
        runtime = f"python {sys.version.split()[0]}"
        self.orders.report("ready", protocol=wire.PROTOCOL, runtime=runtime, **keys)

    def report_connections(self) -> None:
        for connection in sockets.connections():
            self.orders.report("connection", **connection._asdict())

    def take_guard(self, order: Order) -> None:
        """The caller releases the guard, also if this fails."""
        wait = order.number("wait", _DEFAULT_GUARD_WAIT_MS)
        if not GUARD.take(wait / 1000):
            raise ReforkError(f"a thread stayed inside refork.prevent_fork() for over {wait} ms")

    def fork(self, order: Order) -> bool:
        """Carry out a `fork` order. Returns twice: True in the child, once it is told to start."""
        libraries.flush_standard_streams()
        signals.block()
        self._forking_thread = threading.get_ident()
        try:
            go_between = _fork_twice()
        except OSError as error:
            go_between = None
            self.orders.report("refused", error=f"cannot fork: {error.strerror}")
        else:
            if go_between is None:
                self.orders.report("forked")
        self._forking_thread = None
        if go_between is None:
            signals.unblock()
            order.close_descriptors()
            return False
        self._become_child(order, go_between)
        return True

    def exit(self, hook: str | None = None) -> NoReturn:
        """Exit without tearing the interpreter down, which would say goodbye on shared sockets."""
        try:
            if hook:
                self.hooks.run_or_log(hook, self.identity)
                # As at a normal exit: let non-daemon threads finish, then run `atexit` functions.
                threading._shutdown()  # type: ignore[attr-defined]
                self.libraries.before_exit()
                self.libraries.at_exit()
                atexit._run_exitfuncs()
            libraries.flush_standard_streams()
        finally:
            os._exit(0)

    def exit_if_forked_by_app(self, error: BaseException | None = None) -> None:
        """End a child of the app's that has come back out of the app."""
        if not self.orders.closed:
            return
        status = error.code if isinstance(error, SystemExit) else error and errors.backtrace(error)
        if not isinstance(status, int | None):
            print(status, file=sys.stderr)
            status = 1
        libraries.flush_standard_streams()
        os._exit(status or 0)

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
        generators.reseed()
        _disown_finalizers()
        while os.getppid() == go_between:
            sleep(0.0002)
        if role == "mold":
            self.report_connections()
        self.orders.report("spawned", pid=os.getpid())
        signals.unblock()
        while (start := self.waiter.next_order()).verb != "start":
            if start.verb == "exit":
                self.exit()
        sockets.sever(int(number) for number in start.text("sever").split(",") if number)
        self.libraries.in_child(role)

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


def _fork_twice() -> int | None:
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
        if os.fork():
            os._exit(0)
    except OSError as error:
        os._exit(error.errno or 1)
    return go_between


def _disown_finalizers() -> None:
    """Keep this process's exit from deleting what it shares, such as a TemporaryDirectory."""
    for finalizer in list(getattr(weakref.finalize, "_registry", ())):
        finalizer.atexit = False
