"""Polars: a fork of a process that has run a query hangs, also if a hook ran it."""

from collections.abc import Iterator

from refork.adapters import Adapter, Holding, LiveThread

_ADVICE = (
    "Polars cannot start its threads again in a fork. "
    "Use it on few routes, and not in a hook, so that one worker can stay free of it."
)


class Polars(Adapter):
    versions = ("0", "2100")  # Nothing of its own is used.

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        for thread in threads:
            if not thread.python and thread.name.removeprefix("polars-").isdigit():
                yield thread.holding("unsafe", _ADVICE)

    def ends_at_exit(self, thread: LiveThread) -> bool:
        return not thread.python and thread.name.startswith(("polars-", "async-executor"))
