"""The molds, runtimes and modes under test, and a server for the conformance app on any of them."""

import contextlib
import itertools
import os
import signal
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from . import APPS, RawConnection, Runtime, Server, example, runtimes, wait_until
from .server import Json, merge

APP = APPS / "conformance"
CONCURRENCY = 4

_tags = itertools.count()


@dataclass(frozen=True)
class Subject:
    language: str
    runtime: Runtime | None = None
    mode: str = "single"

    @property
    def concurrency(self) -> int:
        return 1 if self.mode == "single" else CONCURRENCY

    def config(self) -> Json:
        if not self.runtime:
            return {"app": example("conformance")}
        if self.language == "ruby":
            app: Json = {"app": APP / "config.ru", "hooks": APP / "hooks.rb"}
        else:
            path = {"PYTHONPATH": str(APP)}
            module = "asgi_app" if self.mode == "tasks" else "app"
            app = {"app": f"{module}:application", "hooks": APP / "hooks.py", "env": path}
        mode = {} if self.mode == "single" else {self.mode: CONCURRENCY}
        return merge(self.runtime.config(), app | mode)

    def __str__(self) -> str:
        return f"{self.runtime or self.language}-{self.mode}"


RUST = Subject("rust")
RUBY = Subject("ruby", runtimes.RUBY)
RUBY_THREADS = Subject("ruby", runtimes.RUBY_RACK3, "threads")
RUBY_FIBERS = Subject("ruby", runtimes.RUBY_4, "fibers")
PYTHON = Subject("python", runtimes.PYTHON_NEWEST)
PYTHON_THREADS = Subject("python", runtimes.PYTHON_OLDEST, "threads")
ASGI = Subject("python", runtimes.PYTHON_UVLOOP, "tasks")

# Each mode of each mold once, with the versions spread among them.
MODES = (RUST, RUBY, RUBY_THREADS, RUBY_FIBERS, PYTHON, PYTHON_THREADS, ASGI)

# Each mode on the oldest and the newest version of its runtime.
SUBJECTS = (
    *MODES,
    Subject("ruby", runtimes.RUBY_4),
    Subject("ruby", runtimes.RUBY_4, "threads"),
    Subject("ruby", runtimes.RUBY, "fibers"),
    Subject("python", runtimes.PYTHON_OLDEST),
    Subject("python", runtimes.PYTHON_NEWEST, "threads"),
    Subject("python", runtimes.PYTHON_OLDEST, "tasks"),
    Subject("python", runtimes.PYTHON_NEWEST, "tasks"),
)


class Entry(NamedTuple):
    """A line of the app's journal."""

    event: str
    pid: int
    id: int | None
    generation: int
    detail: str


class Call:
    """A tagged request that has been sent, and whose response has not been read."""

    def __init__(self, server: "AppServer", target: str, method: str) -> None:
        self.server, self.tag = server, f"t{next(_tags)}"
        self.connection: RawConnection = server.raw()
        target += f"{'&' if '?' in target else '?'}tag={self.tag}"
        head = f"{method} {target} HTTP/1.1\r\nHost: test\r\nContent-Length: 0\r\n\r\n"
        self.connection.send(head.encode())

    def noted(self, event: str) -> list[Entry]:
        return self.server.journal(event, detail=self.tag)

    @property
    def pid(self) -> int:
        """That of the worker which runs it, once one does."""
        return self.server.wait_for_entry("ran", detail=self.tag).pid

    def open_gate(self) -> None:
        (self.server.state / f"gate.{self.tag}").touch()

    def status(self) -> int:
        return self.connection.response().status

    def finish(self) -> Json:
        """Lets it go on, and returns the facts that it answers with."""
        self.open_gate()
        response = self.connection.response()
        assert response.status == 200, response
        facts: Json = response.json()
        return facts


class AppServer(Server):
    """The conformance app. By default, an old mold leaves as soon as its roll ends."""

    def __init__(
        self, subject: Subject = RUST, config: Mapping[str, Any] | None = None, **options: Any
    ) -> None:
        self.subject = subject
        self._calls = contextlib.ExitStack()
        defaults = merge(subject.config(), {"refork": {"probation": "0s"}})
        super().__init__(None, merge(defaults, config or {}), **options)

    @property
    def state(self) -> Path:
        return Path(self.config.get("env", {}).get("STATE", self.directory))

    def journal(self, event: str | None = None, **fields: object) -> list[Entry]:
        path = self.state / "journal"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        entries = [
            Entry(name, int(pid), None if number == "-" else int(number), int(generation), detail)
            for name, pid, number, generation, detail in map(str.split, lines)
            if event in (None, name)
        ]
        return [e for e in entries if all(getattr(e, key) == v for key, v in fields.items())]

    def wait_for_entry(self, event: str, **fields: object) -> Entry:
        return wait_until(lambda: self.journal(event, **fields), f"{event} {fields}")[0]

    def plant(self, hook: str, fault: str) -> None:
        (self.state / f"fault.{hook}").write_text(fault)

    def mend(self, hook: str) -> None:
        (self.state / f"fault.{hook}").unlink()

    def send(self, target: str = "/", method: str = "POST") -> Call:
        call = Call(self, target, method)
        self._calls.callback(call.connection.close)
        return call

    def begin(self, target: str = "/wait", method: str = "POST") -> Call:
        """Returns once the app is running the request."""
        call = self.send(target, method)
        self.wait_for_entry("ran", detail=call.tag)
        return call

    def enqueue(self, target: str = "/") -> Call:
        """Returns once the request waits in a queue."""
        depth = self.status()["queue"]["depth"]
        call = self.send(target)
        self.wait_for_queue(depth + 1)
        return call

    def facts(self, target: str = "/") -> Json:
        return self.send(target).finish()

    def wait_for_queue(self, depth: int) -> None:
        self.wait_until(lambda status: status["queue"]["depth"] == depth, f"a queue of {depth}")

    def wait_for_rest(self, generation: int = 0, older_molds: int = 0) -> Json:
        """Full strength, with no request running and no process on its way in or out."""

        def resting() -> Json | None:
            status = self.wait_for_full_strength(generation)
            molds = {pool["mold"]["pid"] for pool in status["pools"]}
            few_molds = len(status["molds"]) <= len(molds) + older_molds
            settled = few_molds and not status["other_workers"]
            idle = all(worker["state"] == "idle" for worker in status["workers"])
            return status if settled and idle else None

        return wait_until(resting, "the server to come to rest")

    def exit_reason(self, pid: int) -> str:
        """Waits until that worker has gone."""
        return str(self.wait_for_event("worker_exit", pid=pid)["reason"])

    def kill_everything(self) -> None:
        """All of the monitor's children, before it can react to any."""
        self.signal(signal.SIGSTOP)
        for pid in set(self.pids()) - {self.pid}:
            os.kill(pid, signal.SIGKILL)
        wait_until(lambda: self.pids() == [self.pid])
        self.signal(signal.SIGCONT)

    def fewest_workers(self) -> int:
        """The fewest that were left ready when one began to exit, by the journal."""
        ready, counts = 0, []
        for entry in self.journal():
            ready += {"after_worker_ready": 1, "before_worker_exit": -1}.get(entry.event, 0)
            counts += [ready] if entry.event == "before_worker_exit" else []
        return min(counts)

    def close(self) -> None:
        self._calls.close()
        super().close()
