"""Starts a process tree, finds all of it, and leaves none of it behind."""

import contextlib
import os
import signal
import socket
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from .waiting import PATIENCE, wait_until

D = TypeVar("D", bound="Daemon")

ONE_CPU = ["taskset", "--cpu-list", str(min(os.sched_getaffinity(0)))]


class Stat(NamedTuple):
    state: str
    parent: int
    session: int
    started: int


def stat(pid: int) -> Stat | None:
    """None for a process that has gone, or is a zombie."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    if not fields or fields[0] in (b"Z", b"X"):
        return None
    return Stat(fields[0].decode(), int(fields[1]), int(fields[3]), int(fields[19]))


def is_alive(pid: int) -> bool:
    return stat(pid) is not None


def tree(leader: int) -> dict[int, Stat]:
    """The live members of a session, orphans included, and all their descendants."""
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    everyone = {pid: found for pid in pids if (found := stat(pid))}
    members = {pid: found for pid, found in everyone.items() if found.session == leader}
    while children := {
        pid: found
        for pid, found in everyone.items()
        if found.parent in members and pid not in members
    }:
        members |= children
    return members


def free_port() -> int:
    """For programs that cannot listen on port 0 and say what they got."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


class Daemon:
    """A program in a session of its own, with its output in a file. A context manager."""

    def __init__(
        self,
        command: Sequence[str | Path],
        output: Path,
        env: Mapping[str, str] | None = None,
        stop_signal: int = signal.SIGTERM,
        **popen: Any,
    ) -> None:
        self.output_path = output
        self._stop_signal = stop_signal
        self._closed = False
        with output.open("ab") as file:
            defaults = {"stdin": subprocess.DEVNULL, "stdout": file, "stderr": file}
            self.process: subprocess.Popen[bytes] = subprocess.Popen(
                command,
                env={**os.environ, **(env or {})},
                start_new_session=True,
                **{"cwd": output.parent, **defaults, **popen},
            )
        self.pid = self.process.pid

    def output(self) -> str:
        """Its standard output and error so far."""
        return self.output_path.read_text(errors="replace")

    def pids(self) -> list[int]:
        return sorted(tree(self.pid))

    def signal(self, number: int) -> None:
        self.process.send_signal(number)

    def wait_for_exit(self, timeout: float = PATIENCE) -> int:
        """Its exit status, negative for a signal."""
        return self.process.wait(timeout)

    def require_running(self) -> None:
        if (status := self.process.poll()) is not None:
            raise ChildProcessError(f"{self.process.args!r} exited with {status}\n{self.output()}")

    def close(self) -> None:
        """Stops it, and fails if it will not stop or if any process of its tree stays."""
        if self._closed:
            return
        self._closed = True
        known = tree(self.pid)

        def survivors() -> list[int]:
            same = {
                pid
                for pid, old in known.items()
                if (now := stat(pid)) and now.started == old.started
            }
            return sorted(same | tree(self.pid).keys())

        try:
            self.signal(self._stop_signal)
            self.wait_for_exit()
            with contextlib.suppress(TimeoutError):
                wait_until(lambda: not survivors(), timeout=10)
        finally:
            left = survivors()
            for pid in left:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
            self.process.wait()
        if left:
            raise ChildProcessError(f"{self.process.args!r} left processes behind: {left}")

    def __enter__(self: D) -> D:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
