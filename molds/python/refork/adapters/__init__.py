"""What an adapter is: all that refork knows about forking with one library.

Each file here is named after a library's top-level module, and is loaded once the app has imported
that. It holds one `Adapter` subclass or more, which override the steps that they need. A file whose
name starts with an underscore is for what adapters share.

An adapter imports nothing that the app has not: it looks in `sys.modules`, or at `instances`.
"""

import re
import sys
from collections.abc import Awaitable, Callable, Iterable
from importlib import import_module
from threading import Thread
from types import FrameType
from typing import Any, Literal, NamedTuple

from refork import instances
from refork.imports import when_imported
from refork.inheritance import Inheritance

# An adapter is loaded too late to see a request's first statements, so these are watched at once.
_DATABASE_MODULES = (
    "asyncpg.connection",
    "django.db.backends.base.base",
    "django.db.backends.utils",
    "psycopg_pool.base",
    "redis.commands.core",
    "sqlalchemy.engine.default",
    "sqlalchemy.pool.base",
)


class Holding(NamedTuple):
    """The `holding` report of docs/internals/protocol.md. `library` defaults to the adapter's."""

    kind: Literal["thread", "descriptor", "child", "file", "library", "job"]
    id: int | str | None = None
    verdict: Literal["safe", "passing", "unsafe"] | None = None
    name: str | None = None
    advice: str | None = None
    library: str | None = None
    place: str | None = None
    line: str | None = None
    method: str | None = None
    path: str | None = None


class LiveThread(NamedTuple):
    """Another thread of this process. One that native code started has only an id and a name."""

    id: int
    name: str
    python: Thread | None = None
    # Its stack as `module.function`, from the outermost call inwards.
    calls: tuple[str, ...] = ()
    frame: FrameType | None = None

    def holding(
        self, verdict: Literal["safe", "passing", "unsafe"] | None, advice: str | None = None
    ) -> Holding:
        return Holding("thread", self.id, verdict, advice=advice)


class Adapter:
    """One instance is made, and inherited by forks. An exception from a step is only logged."""

    # The first version that it understands and the first that it does not. With any other, it is
    # never called. None is for the standard library.
    versions: tuple[str, str] | None = None
    # Where to look the version up, if the module has no `__version__`.
    distribution: str | None = None
    # The classes, as `module.Name`, whose instances it needs. Subclasses count.
    classes: tuple[str, ...] = ()
    # From a worker's `before_fork` until it has forked or serves again. A mold's does not set it.
    promoting = False

    def __init__(
        self,
        library: str,
        inheritance: Inheritance,
        on_error: Callable[["Adapter", Exception], None],
    ) -> None:
        self.library = library
        self.inheritance = inheritance
        self._on_error = on_error

    def version(self) -> str | None:
        if not self.distribution:
            return getattr(sys.modules[self.library], "__version__", None)
        try:
            return str(import_module("importlib.metadata").version(self.distribution))
        except ImportError:  # PackageNotFoundError is one.
            return None

    def understands_version(self) -> bool:
        if not self.versions:
            return True
        first, beyond = map(_numbers, self.versions)
        return first <= _numbers(str(self.version())) < beyond

    def instances(self, class_name: str) -> list[Any]:
        """Of one of `classes`, as found at the last `before_fork` or at the start of the exit."""
        return instances.of(class_name)

    def each(self, class_name: str, step: Callable[[Any], object]) -> None:
        """Call `step` with each instance, also after it has failed with one."""
        for instance in self.instances(class_name):
            try:
                step(instance)
            except Exception as error:
                self._on_error(self, error)

    async def each_on_loop(self, class_name: str, step: Callable[[Any], Awaitable[object]]) -> None:
        for instance in self.instances(class_name):
            try:
                await step(instance)
            except Exception as error:
                self._on_error(self, error)

    def after_load(self) -> None:
        """In the generation-0 mold, once the app is loaded. An exception fails the boot."""

    def before_thread_ends(self) -> None:
        """On each request thread as it ends, and on the main thread ahead of `before_fork`."""

    def before_fork(self) -> None:
        """Let go and flush: in a worker at `prepare`, and once in each mold, before it is ready.

        If this fails, what the adapter calls `safe` does not count.
        """

    async def close_on_loop(self) -> None:
        """In an ASGI worker, after `before_fork`: let go of what needs the event loop."""

    def at_each_fork(self) -> None:
        """In a mold or a worker that is now sure to fork, just before it does."""

    def after_each_fork(self) -> None:
        """In the parent, just after."""

    def after_fork_in_parent(self) -> None:
        """In a worker that ran `before_fork` and will serve again, whether it forked or not."""

    def in_child(self) -> None:
        """In every new process, ahead of `in_mold` or `in_worker`."""

    def in_mold(self) -> None:
        """In a mold that was forked from a worker, ahead of the app's hook."""

    def in_worker(self) -> None:
        """In a new worker or service worker, ahead of the app's hooks."""

    def after_hooks(self) -> None:
        """In every new process but the generation-0 mold, once the app's hooks have run."""

    def gone(self, pid: int) -> None:
        """In a mold, after a process of the app has ended in whatever way."""

    def holdings(self, threads: list[LiveThread]) -> Iterable[Holding]:
        """What is safe, passing or unsafe, at the end of the boot and after `before_fork`.

        A worker is asked again before a refork replaces it, and at its exit. A thread that is
        `safe` then neither keeps it in its place nor is waited for.
        """
        return ()

    def ends_at_exit(self, thread: LiveThread) -> bool:
        """Whether an exit need not wait for this thread, although it is not `safe`."""
        return False

    def work(self) -> str | None:
        """At a worker's exit: unfinished jobs, in a few words. It is asked until there are none."""
        return None

    def at_exit(self) -> None:
        """Flush: at a worker's exit, between its work and its exit handlers."""

    def after_exit_handlers(self) -> None:
        """The last step of a worker's exit, and of the root's."""


def _numbers(version: str) -> tuple[int, ...]:
    found = re.match(r"\d+(\.\d+)*", version)
    # Padded, so that "2" and "2.0" are equal.
    return (*map(int, found[0].split(".")), 0, 0, 0)[:4] if found else ()


def _watch_statements(module: object) -> None:
    import_module("refork.adapters._statements").watch_module(module)


for _module in _DATABASE_MODULES:
    when_imported(_module, _watch_statements)
