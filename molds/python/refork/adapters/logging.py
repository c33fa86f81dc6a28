"""logging: buffered records are written before a fork, so that only one process has them, sockets
that reopen by themselves are closed, and a QueueListener runs in every process."""

import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import suppress
from socket import SOCK_STREAM
from time import monotonic, sleep
from typing import Any

from refork.adapters import Adapter, Holding, LiveThread

_HANDLER = "logging.Handler"
_CATCH_UP_SECONDS = 1


class QueueListeners(Adapter):
    """Only those whose queue is in memory. One on a multiprocessing.Queue serves every process."""

    # Stopped for a fork, so that it finds no record half written and no waiter on the queue.
    _stopped: Sequence[Any] = ()
    # A worker's hooks will start these again.
    _of_hooks: Sequence[Any] = ()
    _in_worker = False

    def before_fork(self) -> None:
        _catch_up()

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        for thread in threads:
            if listener := _listener_on(thread.python):
                yield thread.holding("safe" if _is_idle(listener) else "passing")

    def at_each_fork(self) -> None:
        running = [each for each in _running() if each not in self._of_hooks]
        # Two on one queue cannot be stopped one by one.
        queues = [each.queue for each in _running()]
        self._stopped = [each for each in running if queues.count(each.queue) == 1]
        for listener in self._stopped:
            listener.queue.put(listener._sentinel)
            listener._thread.join()
            for handler in listener.handlers:
                _flush(handler)

    def after_each_fork(self) -> None:
        for listener in self._orphans():
            listener._thread = None
            _base_class().start(listener)
        self._stopped = ()

    def in_child(self) -> None:
        self._in_worker, self._of_hooks = False, ()
        for listener in self._orphans():
            _forget_parents_records(listener.queue)

    def in_worker(self) -> None:
        self._in_worker = True

    def after_hooks(self) -> None:
        self._of_hooks = _running() if self._in_worker else ()
        self.after_each_fork()

    def work(self) -> str | None:
        return None if all(map(_is_idle, _running())) else "log records"

    def after_exit_handlers(self) -> None:
        _catch_up()
        for listener in _running():
            for handler in listener.handlers:
                _flush(handler)

    def _orphans(self) -> list[Any]:
        """The app may have put a listener back on the queue by itself."""
        served = [listener.queue for listener in _running()]
        return [listener for listener in self._stopped if listener.queue not in served]


class Handlers(Adapter):
    classes = (_HANDLER,)

    def before_fork(self) -> None:
        self.each(_HANDLER, _flush)
        self.each(_HANDLER, _disconnect)


def _base_class() -> Any:
    return getattr(sys.modules.get("logging.handlers"), "QueueListener", ())


def _listener_on(thread: threading.Thread | None) -> Any:
    listener: Any = getattr(getattr(thread, "_target", None), "__self__", None)
    if not isinstance(listener, _base_class()) or listener._thread is not thread:
        return None
    queue = sys.modules["queue"]
    return listener if isinstance(listener.queue, queue.Queue | queue.SimpleQueue) else None


def _running() -> list[Any]:
    return list(filter(None, map(_listener_on, threading.enumerate())))


def _is_idle(listener: Any) -> bool:
    frame = sys._current_frames().get(getattr(listener._thread, "ident", 0))
    while frame and frame.f_code.co_name != "handle":
        frame = frame.f_back
    return not frame and listener.queue.empty()


def _catch_up() -> None:
    deadline = monotonic() + _CATCH_UP_SECONDS
    while not all(map(_is_idle, _running())) and monotonic() < deadline:
        sleep(0.001)


def _forget_parents_records(records: Any) -> None:
    queue = sys.modules["queue"]
    if isinstance(records, queue.Queue):
        # With new locks, in case another thread held one.
        queue.Queue.__init__(records, records.maxsize)
    while not records.empty():
        records.get_nowait()


def _flush(handler: Any) -> None:
    with suppress(OSError, ValueError):  # Closed, or its reader has gone.
        handler.flush()


def _disconnect(handler: Any) -> None:
    handlers = sys.modules.get("logging.handlers")
    if not (handlers and getattr(handler, "lock", None) and handler.lock.acquire(blocking=False)):
        return
    try:
        # A subclass may have a way of its own to send.
        if getattr(type(handler), "send", None) is handlers.SocketHandler.send:
            socket, handler.sock = handler.sock, None
        elif _is_syslog_stream(handler, handlers.SysLogHandler):
            socket, handler.socket = handler.socket, None
        else:
            return
        if socket:
            socket.close()
    finally:
        handler.lock.release()


def _is_syslog_stream(handler: Any, cls: Any) -> bool:
    """It connects again from Python 3.11 on."""
    is_plain = all(
        getattr(type(handler), name, None) is getattr(cls, name, False)
        for name in ("emit", "createSocket")
    )
    return is_plain and getattr(handler.socket, "type", None) == SOCK_STREAM
