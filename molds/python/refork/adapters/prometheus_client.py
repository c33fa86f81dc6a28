"""prometheus_client: no count is copied or lost, and its files stay few and right.

In multiprocess mode it keeps a file for each process and kind of metric. Here a worker carries on
in a file that an ended one has left, such as counter_slot0.db, and holds a lock on it that even a
kill lets go. Merging files instead would let a scrape count twice, or miss a file. Only live gauges
keep a file for each pid, which is removed with the process.
"""

import fcntl
import os
import sys
from collections.abc import Iterator
from contextlib import suppress
from glob import escape, glob
from inspect import getclosurevars
from itertools import count
from typing import Any

from refork.adapters import Adapter, Holding, LiveThread

_BOOT_MARK = "refork_boot_"
_METRIC = "prometheus_client.metrics.MetricWrapperBase"
_ADVICE = "Use its multiprocess mode, which also lets a scrape see the counts of all workers"


class InMemory(Adapter):
    """Each fork would report a worker's counts again, and they would end with that worker."""

    versions = ("0.8", "1")
    distribution = "prometheus_client"
    classes = (_METRIC,)

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        # By each value's id. Every worker has these under plain preforking too.
        self._at_boot: dict[int, tuple[object, float]] = {}

    def before_fork(self) -> None:
        if not self.inheritance.has_forked():
            self._at_boot = {id(value): (value, value.get()) for _, value in self._counts()}

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        for name, value in self._counts():
            if value.get() != self._at_boot.get(id(value), (None, 0))[1]:
                state = f"counts in its memory, such as `{name}`"
                yield Holding("library", None, "unsafe", state, _ADVICE)
                yield Holding("job", name="counts of prometheus_client")
                return

    def _counts(self) -> Iterator[tuple[str, Any]]:
        for metric in sorted(self.instances(_METRIC), key=lambda each: vars(each).get("_name", "")):
            parts = vars(metric)
            values = [parts.get("_value"), parts.get("_count"), *parts.get("_buckets", ())]
            for value in values if metric._type in ("counter", "summary", "histogram") else ():
                if value and not value._multiprocess:
                    yield parts["_name"], value


class Multiprocess(Adapter):
    versions = ("0.18", "1")
    distribution = "prometheus_client"

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self._root: int | None = None
        self._boot_mark: int | None = None
        values = sys.modules["prometheus_client.values"]
        self._open_file = values.MmapedDict
        if self.understands_version() and _state():
            values.MmapedDict = self._open_own_file  # type: ignore[attr-defined]

    def after_load(self) -> None:
        self._root = os.getpid()

    def in_child(self) -> None:
        # It would hold the parent's files, and their locks, until it next used a metric.
        if state := _state():
            state["pid"]["value"] = None
            while state["files"]:
                state["files"].popitem()[1].close()

    def in_mold(self) -> None:
        """Keep the live gauges that the boot set for as long as its lineage has a mold."""
        if _state() and self._root and _live_files(self._root):
            self._boot_mark = os.open(_mark_of(self._root), os.O_RDONLY | os.O_CREAT, 0o666)
            fcntl.flock(self._boot_mark, fcntl.LOCK_SH)

    def in_worker(self) -> None:
        if self._boot_mark:
            os.close(self._boot_mark)
            self._boot_mark = None

    def gone(self, pid: int) -> None:
        if not _state():
            return
        for mark in glob(f"{escape(_mark_of(''))}*"):
            _forget_boot_if_ended(mark)
        if not os.path.exists(_mark_of(pid)):
            _remove_live_files(pid)

    def holdings(self, threads: list[LiveThread]) -> Iterator[Holding]:
        if state := _state():
            for file in list(state["files"].values()):
                yield Holding("file", os.path.realpath(file._fname), "safe")

    def at_exit(self) -> None:
        # The mold that hears of this exit may not have loaded the library.
        if _state():
            _remove_live_files(os.getpid())

    def _open_own_file(self, path: str) -> Any:
        kind, _, owner = os.path.basename(path).rpartition("_")
        if owner != f"{os.getpid()}.db" or os.getpid() == self._root or "_live" in kind:
            return self._open_file(path)
        for number in count():
            slot = os.path.join(os.path.dirname(path), f"{kind}_slot{number}.db")
            try:
                claim = open(slot, "a+b")  # noqa: SIM115
            except PermissionError:  # Another user's, or the directory is closed to this one.
                break
            with claim:
                try:
                    fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    continue
                except OSError:  # This file system has no locks.
                    break
                file = self._open_file(slot)
                # Now the lock lasts until the library closes the file.
                os.dup2(claim.fileno(), file._f.fileno(), inheritable=False)
                return file
        return self._open_file(path)


def _state() -> dict[str, Any] | None:
    """The open `files` and the `pid` that they are for, if files are named after pids."""
    value = sys.modules["prometheus_client.values"].ValueClass
    if not (check := getattr(value, "_MmapedValue__check_for_pid_change", None)):
        return None
    state = dict(getclosurevars(check).nonlocals)
    return state if state["process_identifier"] is os.getpid and _directory() else None


def _directory() -> str:
    name = "PROMETHEUS_MULTIPROC_DIR"
    return os.environ.get(name) or os.environ.get(name.lower(), "")


def _mark_of(root: int | str) -> str:
    return os.path.join(_directory(), f"{_BOOT_MARK}{root}")


def _live_files(pid: int | str) -> list[str]:
    return glob(os.path.join(escape(_directory()), f"gauge_live*_{pid}.db"))


def _remove_live_files(pid: int | str) -> None:
    for path in _live_files(pid):
        with suppress(FileNotFoundError):
            os.remove(path)


def _forget_boot_if_ended(mark: str) -> None:
    root = mark.rpartition("_")[2]
    with suppress(BlockingIOError, FileNotFoundError), open(mark, "rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        if not os.path.exists(f"/proc/{root}"):
            _remove_live_files(root)
            os.remove(mark)
