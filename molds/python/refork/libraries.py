"""Loads the adapters of the libraries that the app has imported, and runs their steps."""

import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from typing import Any, TypeVar

from refork import adapters, heap, instances
from refork.adapters import Adapter, Holding, LiveThread
from refork.errors import ReforkError
from refork.inheritance import Inheritance
from refork.orders import Orders

_Result = TypeVar("_Result")
_FILES = ("_io.TextIOWrapper", "_io.BufferedWriter", "_io.BufferedRandom")


class Libraries:
    def __init__(self, orders: Orders, inheritance: Inheritance) -> None:
        self._orders = orders
        self._inheritance = inheritance
        importer: Any = adapters.__spec__.loader
        self._awaited = [name for name in importer.modules_in(adapters) if name[0] != "_"]
        self._adapters: list[Adapter] = []
        # Those that have failed since `before_fork` began, and so cannot vouch for anything.
        self._failed: set[Adapter] = set()
        # The libraries whose adapter has ever failed.
        self._reported: set[str] = set()
        instances.want(*_FILES)

    def load(self) -> None:
        """Catch up with the app's imports."""
        for library in [name for name in self._awaited if name in sys.modules]:
            self._awaited.remove(library)
            try:
                self._load(library)
            except Exception as error:
                self._orders.log_error(error, f"loading the adapter for {library}")

    def after_load(self) -> None:
        self.load()
        for adapter in self._adapters:
            adapter.after_load()

    def before_thread_ends(self) -> None:
        self._run(lambda adapter: adapter.before_thread_ends())

    def before_fork(self, objects: Callable[[], list[object]], *, promoting: bool) -> None:
        """Close connections and flush buffers. One that stays open is for the monitor to judge."""
        self._failed.clear()
        self._look_around(objects)
        Adapter.promoting = promoting
        self.before_thread_ends()
        self._run(lambda adapter: adapter.before_fork())
        _flush_files()

    async def close_on_loop(self) -> None:
        for adapter in self._adapters:
            try:
                await adapter.close_on_loop()
            except Exception as error:
                self._on_error(adapter, error)

    def at_each_fork(self) -> None:
        self._run(lambda adapter: adapter.at_each_fork())

    def after_each_fork(self) -> None:
        self._run(lambda adapter: adapter.after_each_fork())

    def after_fork_in_parent(self) -> None:
        Adapter.promoting = False
        self._run(lambda adapter: adapter.after_fork_in_parent())

    def in_child(self, role: str) -> None:
        Adapter.promoting = False
        failed_before, self._failed = self._failed, set()
        self._run(lambda adapter: adapter.in_child())
        self._run(lambda adapter: adapter.in_mold() if role == "mold" else adapter.in_worker())
        # It has vouched for what it then could not put right.
        if role == "mold" and (newly := self._failed - failed_before):
            raise ReforkError(f"the adapter for {newly.pop().library} failed")
        self._failed |= failed_before

    def after_hooks(self) -> None:
        self._run(lambda adapter: adapter.after_hooks())

    def gone(self, pid: int) -> None:
        self._run(lambda adapter: adapter.gone(pid))

    def holdings(self, threads: list[LiveThread]) -> list[Holding]:
        def ask(adapter: Adapter) -> list[Holding]:
            return [
                holding._replace(library=holding.library or adapter.library)
                for holding in adapter.holdings(threads)
                if holding.verdict != "safe" or adapter not in self._failed
            ]

        return [holding for answer in self._run(ask) for holding in answer]

    def look_around(self) -> None:
        self._look_around(heap.recent_objects)

    def ends_at_exit(self, thread: LiveThread) -> bool:
        return any(self._run(lambda adapter: adapter.ends_at_exit(thread)))

    def work(self) -> list[str]:
        return [work for work in self._run(lambda adapter: adapter.work()) if work]

    def at_exit(self) -> None:
        self._run(lambda adapter: adapter.at_exit())

    def after_exit_handlers(self) -> None:
        self._run(lambda adapter: adapter.after_exit_handlers())
        _flush_files()

    def _look_around(self, objects: Callable[[], list[object]]) -> None:
        self.load()
        instances.find_among(objects())

    def _load(self, library: str) -> None:
        module = import_module(f"{adapters.__name__}.{library}")
        known = len(self._adapters)
        for name, cls in vars(module).items():
            is_adapter = isinstance(cls, type) and issubclass(cls, Adapter)
            if is_adapter and cls.__module__ == module.__name__ and name[0] != "_":
                adapter = cls(library, self._inheritance, self._on_error)
                if adapter.understands_version():
                    instances.want(*adapter.classes)
                    self._adapters.append(adapter)
        if len(self._adapters) == known:
            message = f"the adapter for {library} does nothing for version {adapter.version()}"
            self._orders.report("log", level="info", message=message)

    def _run(self, step: Callable[[Adapter], _Result]) -> list[_Result]:
        results = []
        for adapter in self._adapters:
            try:
                results.append(step(adapter))
            except Exception as error:
                self._on_error(adapter, error)
        return results

    def _on_error(self, adapter: Adapter, error: Exception) -> None:
        if adapter.library not in self._reported:
            self._reported.add(adapter.library)
            self._orders.log_error(error, f"the adapter for {adapter.library}")
        self._failed.add(adapter)


def flush_standard_streams() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(AttributeError, OSError, ValueError):
            stream.flush()


def _flush_files() -> None:
    for class_name in _FILES:
        for file in instances.of(class_name):
            with suppress(Exception):  # Closed, or its reader has gone.
                if file.writable():
                    file.flush()
