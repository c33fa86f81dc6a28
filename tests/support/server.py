"""One `refork serve`, in a directory of its own."""

import contextlib
import http.client
import json
import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from . import paths
from .client import Client, RawConnection, Response
from .processes import Daemon
from .runtimes import Runtime
from .waiting import PATIENCE, wait_until

Json = dict[str, Any]
T = TypeVar("T")

# The caller's own settings must not reach the server under test.
AMBIENT = ("PORT", "WEB_CONCURRENCY", "NOTIFY_SOCKET", "BUNDLE_GEMFILE", "VIRTUAL_ENV")
_RUST_PANIC = 101


def merge(base: Mapping[str, Any], changes: Mapping[str, Any]) -> Json:
    """A deep merge, in which `changes` wins."""
    merged = dict(base)
    for key, value in changes.items():
        nested = isinstance(value, Mapping) and isinstance(merged.get(key), Mapping)
        merged[key] = merge(merged[key], value) if nested else value
    return merged


class Server(Daemon):
    """Starts at once and, unless `wait` is false, returns at full strength.

    `config` is merged over: 2 workers, no automatic reforks, a free port and a JSON log.
    `files` are written to `self.directory`, where the server runs. `env` is the monitor's,
    `args` follow `refork serve`, `prefix` precedes it, and other keywords go to Popen.
    """

    open_servers: ClassVar[list["Server"]] = []

    def __init__(
        self,
        app: str | Path | None = None,
        config: Mapping[str, Any] | None = None,
        *,
        runtime: Runtime | None = None,
        files: Mapping[str, str] | None = None,
        env: Mapping[str, str] | None = None,
        args: Sequence[str | Path] = (),
        prefix: Sequence[str | Path] = (),
        binary: Path | None = None,
        wait: bool = True,
        **popen: Any,
    ) -> None:
        self.binary = binary or paths.binary()
        # Not pytest's tmp_path, which can be too long for a Unix socket's name.
        self.directory = Path(tempfile.mkdtemp(prefix="refork-"))
        self.config_path = self.directory / "refork.yml"
        self.config: Json = {
            "app": app,
            "listen": ["127.0.0.1:0"],
            "control": self.directory / "control.sock",
            "workers": 2,
            "refork": {"after": "off"},
            "log": {"format": "json", "file": self.directory / "refork.log"},
            **(runtime.config() if runtime else {}),
        }
        self.configure(config or {})
        self.control = Path(self.config["control"])
        for name, text in (files or {}).items():
            (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
            (self.directory / name).write_text(text)
        self._address = ""
        self._final_logs: str | None = None
        unset = [f"--unset={name}" for name in AMBIENT if name not in (env or {})]
        command = ["env", *unset, *prefix, self.binary, "serve", "-c", self.config_path, *args]
        super().__init__(command, self.directory / "output.log", env, signal.SIGINT, **popen)
        self.open_servers.append(self)
        if wait:
            try:
                self.wait_for_full_strength()
            except BaseException:
                self.__exit__(*sys.exc_info())
                raise

    def configure(self, changes: Mapping[str, Any]) -> None:
        """Rewrites the config file, as before a reload."""
        self.config = merge(self.config, changes)
        self.config_path.write_text(json.dumps(self.config, indent=2, default=str) + "\n")

    def command(
        self, *args: str | int, check: bool = True, timeout: float = 2 * PATIENCE
    ) -> subprocess.CompletedProcess[str]:
        """Runs `refork ARGS --control ...`."""
        command = [str(part) for part in (self.binary, *args, "--control", self.control)]
        result = subprocess.run(
            command, capture_output=True, text=True, timeout=timeout, check=False
        )
        if check and result.returncode != 0:
            raise ChildProcessError(f"{command} exited with {result.returncode}: {result.stderr}")
        return result

    def status(self) -> Json:
        """As `refork status --json`, once the control socket answers, but with no process."""

        def ask() -> Json | None:
            self.require_running()
            unanswered = contextlib.suppress(OSError, http.client.HTTPException)
            with unanswered, Client(f"unix:{self.control}") as client:
                answer = client.post("/", b'{"command": "status"}')
                return dict(answer.json()) if answer.status == 200 else None
            return None

        return wait_until(ask, "the control socket to answer")

    def worker_pids(self) -> list[int]:
        return [worker["pid"] for worker in self.status()["workers"]]

    def events(self, name: str | None = None, **fields: object) -> list[Json]:
        """The log's records with this `event` and these field values, oldest first."""
        wanted = {"event": name, **fields} if name else fields
        # The last piece is empty, or a line that is still being written.
        lines = self._log().split("\n")[:-1]
        records = [json.loads(line) for line in lines if line.startswith("{")]
        return [each for each in records if all(each.get(k) == v for k, v in wanted.items())]

    def wait_until(
        self, condition: Callable[[Json], T | None], what: str = "", timeout: float = PATIENCE
    ) -> T:
        """Polls `condition(status)` and returns its first true result."""
        return wait_until(lambda: condition(self.status()), what or str(condition), timeout)

    def wait_for_event(self, name: str, count: int = 1, **fields: object) -> Json:
        """Returns the `count`th such record."""
        found = wait_until(lambda: self.events(name, **fields)[count - 1 :], f"{name} {fields}")
        return found[0]

    def wait_for_full_strength(self, generation: int = 0, timeout: float = PATIENCE) -> Json:
        """Returns the status once every pool has a mold and all its workers, and every worker
        of the main pool is of `generation` or later."""

        def strong(status: Json) -> Json | None:
            ready = status["state"] == "running" and all(
                pool["mold"]
                and pool["workers"] == sum(w["pool"] == pool["name"] for w in status["workers"])
                for pool in status["pools"]
            )
            main = [worker for worker in status["workers"] if worker["pool"] == "main"]
            return status if ready and all(w["generation"] >= generation for w in main) else None

        return self.wait_until(strong, f"full strength at generation {generation}", timeout)

    @property
    def address(self) -> str:
        """The first listener, as `HOST:PORT`, `https://HOST:PORT` or `unix:PATH`."""
        self._address = self._address or self.wait_until(lambda status: status["listen"])[0]
        return self._address

    @property
    def url(self) -> str:
        return self.address if "://" in self.address else f"http://{self.address}"

    def client(self, timeout: float = PATIENCE) -> Client:
        return Client(self.address, timeout)

    def raw(self, timeout: float = PATIENCE) -> RawConnection:
        return RawConnection(self.address, timeout)

    def request(self, method: str, path: str, body: Any = None, **options: Any) -> Response:
        """One request, on a connection of its own."""
        with self.client() as client:
            return client.request(method, path, body, **options)

    def get(self, path: str = "/", **options: Any) -> Response:
        return self.request("GET", path, **options)

    def post(self, path: str = "/", body: Any = b"", **options: Any) -> Response:
        return self.request("POST", path, body, **options)

    def logs(self) -> str:
        """The end of the log and of the output, for a person to read."""
        if self._final_logs is not None:
            return self._final_logs
        texts = [self._log()] if self.config["log"].get("file") else []
        return "\n".join(line for t in (*texts, self.output()) for line in t.splitlines()[-80:])

    def _log(self) -> str:
        path = self.directory / (self.config["log"].get("file") or self.output_path)
        return path.read_text(errors="replace") if path.is_file() else ""

    def close(self) -> None:
        if self not in self.open_servers:
            return
        self.open_servers.remove(self)
        try:
            super().close()
        finally:
            self._final_logs = self.logs()
            shutil.rmtree(self.directory, ignore_errors=True)
        if self.process.returncode == _RUST_PANIC:
            raise ChildProcessError(f"the monitor panicked:\n{self.logs()}")

    def __exit__(self, *error: object) -> None:
        try:
            self.close()
        finally:
            if error[0]:
                print(f"--- refork {self.pid} ---\n{self.logs()}", file=sys.stderr)
