"""Signal handling, and waiting in a way that lets the handlers run."""

import os
import signal
from contextlib import suppress
from functools import cache
from select import POLLIN, poll
from threading import local

from refork.orders import Order, Orders

# Apps have their own uses for ALRM, USR1 and USR2.
TIMEOUT = signal.SIGVTALRM
STACKS, DUMP, CUT = signal.SIGRTMIN + 7, signal.SIGRTMIN + 8, signal.SIGRTMIN + 9
_LEAVE = (signal.SIGTERM, signal.SIGQUIT, signal.SIGINT)
# These are for the monitor, but `pkill` and `systemctl kill` send them to every process.
_STEERING = (signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2, signal.SIGTTIN, signal.SIGTTOU)

_saved = local()


def block() -> None:
    """Hold signals back in this thread, so that none is lost or misread across a fork."""
    _saved.mask = signal.pthread_sigmask(signal.SIG_BLOCK, [*_LEAVE, *_STEERING, TIMEOUT])


def unblock() -> None:
    signal.pthread_sigmask(signal.SIG_SETMASK, _saved.mask)


def _disregard(_number: int, _frame: object) -> None:
    """Unlike SIG_IGN, a handler does not pass on to the app's subprocesses."""


@cache
def _disregard_steering() -> None:
    """Once, before the app loads, so that its own handlers replace this one."""
    for number in _STEERING:
        if signal.getsignal(number) in (signal.SIG_DFL, signal.SIG_IGN):
            signal.signal(number, _disregard)
            signal.siginterrupt(number, False)


def restore_steering() -> None:
    for number in _STEERING:
        if signal.getsignal(number) is _disregard:
            signal.signal(number, signal.SIG_DFL)


class Waiter:
    """Owns the process's signal handlers, and puts the main thread to sleep."""

    def __init__(self, orders: Orders) -> None:
        _disregard_steering()
        self._orders = orders
        # A signal that comes just before `poll` wakes it through this pipe.
        self._wakeup, self._wakeup_writer = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        self._poll = poll()
        self.watch(self._wakeup)
        self.watch(orders.fileno())
        self._order_descriptor = orders.fileno()

    def trap(self) -> None:
        signal.set_wakeup_fd(self._wakeup_writer, warn_on_full_buffer=False)
        for number in _LEAVE:
            signal.signal(number, lambda *_: self._orders.report("leave"))
            # The request that is running must not see EINTR in native code.
            signal.siginterrupt(number, False)

    def close(self) -> None:
        signal.set_wakeup_fd(-1)
        for number in (*_LEAVE, TIMEOUT):
            signal.signal(number, signal.SIG_DFL)
        if self._orders.closed:  # The app has forked this process.
            restore_steering()
        os.close(self._wakeup)
        os.close(self._wakeup_writer)

    def watch(self, descriptor: int) -> None:
        self._poll.register(descriptor, POLLIN)

    def unwatch(self, descriptor: int) -> None:
        with suppress(KeyError):
            self._poll.unregister(descriptor)

    def wait(self) -> Order | None:
        """Sleep until there is an order, or None for a signal or a watched descriptor."""
        if self._orders.deferred:
            return self._orders.deferred.popleft()
        for descriptor, _ in self._poll.poll():
            if descriptor == self._order_descriptor:
                return self._orders.receive()
            if descriptor == self._wakeup:
                with suppress(OSError):
                    os.read(self._wakeup, 256)
        return None

    def next_order(self) -> Order:
        while (order := self.wait()) is None:
            pass
        return order

    def next_order_of(self, *verbs: str) -> Order:
        """Drops any other."""
        while (order := self.next_order()).verb not in verbs:
            pass
        return order
