"""Sentry: what a process has recorded is sent by that process alone. Its threads restart on use."""

from collections.abc import Iterator
from sys import modules
from threading import Event, Lock
from time import monotonic
from typing import Any

from refork.adapters import Adapter, Holding, LiveThread

_CLIENT = "sentry_sdk.client._Client"
_TRANSPORT = "sentry_sdk.transport.Transport"
# The modules whose threads are started again wherever the pid has changed.
_RESTARTING = {
    f"sentry_sdk.{name}"
    for name in (
        *("worker", "sessions", "monitor"),
        *("_batcher", "_log_batcher", "_metrics_batcher", "_span_batcher"),
        *("profiler.continuous_profiler", "profiler.transaction_profiler"),
    )
}
_SEND_SECONDS = 1.0
_STALL_SECONDS = 10.0


class Sentry(Adapter):
    versions = ("2", "4")
    classes = (_CLIENT, _TRANSPORT)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._resume = Event()
        self._sending = False
        self._unsent: int | None = None
        self._stalls_at = 0.0

    def version(self) -> str:
        return str(modules["sentry_sdk.consts"].VERSION)

    def before_fork(self) -> None:
        # This waits for nothing: it moves sessions and batches to the queue, which forks drop.
        self.each(_CLIENT, lambda client: client.flush(timeout=0))
        self._resume, self._sending = Event(), False
        if self.promoting:
            self.each(_TRANSPORT, self._pause)

    def after_fork_in_parent(self) -> None:
        self._resume.set()

    def in_child(self) -> None:
        self._sending = False
        self.each(_CLIENT, _renew_locks)
        self.each(_TRANSPORT, _forget_unsent)

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        for thread in threads:
            target = getattr(thread.python, "_target", None)
            if getattr(target, "__module__", None) in _RESTARTING:
                yield thread.holding("safe")
        if self._sending:
            yield Holding("library", verdict="passing", name="an event is being sent")

    def work(self) -> str | None:
        """A backlog, for as long as it shrinks. Sentry's exit handler would drop it after 2 s."""
        if self._unsent is None:
            self.each(_CLIENT, lambda client: client.flush(timeout=0))
        senders = [each._worker for each in self.instances(_TRANSPORT) if _has_sender(each)]
        unsent = sum(sender._queue.unfinished_tasks for sender in senders if sender.is_alive)
        if self._unsent is None or unsent < self._unsent:
            self._stalls_at = monotonic() + _STALL_SECONDS
        self._unsent = unsent
        return "sending to Sentry" if unsent and monotonic() < self._stalls_at else None

    def at_exit(self) -> None:
        # Its own exit handler is one of the default integrations, which an app can turn off.
        self.each(_CLIENT, lambda client: client.flush())

    def _pause(self, transport: Any) -> None:
        """Let the sender finish one envelope and start no other, so that it needs no connection."""
        if not _has_sender(transport):
            return
        paused, resume = Event(), self._resume

        def wait() -> None:
            paused.set()
            resume.wait()

        transport._worker._ensure_thread()
        queue = transport._worker._queue
        with queue.mutex:
            queue.queue.appendleft(wait)
            queue.unfinished_tasks += 1
            queue.not_empty.notify()
        if not paused.wait(_SEND_SECONDS):
            self._sending = True
        elif hasattr(transport._pool, "clear"):
            transport._pool.clear()
        else:
            transport._pool.close()  # HTTP/2, through httpcore.


def _has_sender(transport: Any) -> bool:
    worker = vars(transport).get("_worker")
    return isinstance(worker, modules["sentry_sdk.worker"].BackgroundWorker)


def _renew_locks(client: Any) -> None:
    if sessions := getattr(client, "session_flusher", None):
        sessions._aggregate_lock = Lock()
    for name in ("log_batcher", "metrics_batcher", "span_batcher"):
        if (batcher := getattr(client, name, None)) and hasattr(batcher, "_lock"):
            batcher._lock = Lock()


def _forget_unsent(transport: Any) -> None:
    if _has_sender(transport):
        transport._worker = type(transport._worker)(transport._worker._queue.maxsize)
        transport._discarded_events.clear()
