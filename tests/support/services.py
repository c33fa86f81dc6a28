"""Throwaway PostgreSQL, Redis and MongoDB servers on loopback."""

import os
import pwd
import shutil
import signal
import subprocess
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from .client import connect
from .paths import CACHE, required
from .processes import Daemon, free_port
from .waiting import wait_until


def _succeeds(*command: str | Path) -> bool:
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


class _Service(Daemon):
    host = "127.0.0.1"

    def __init__(self) -> None:
        self.port = free_port()
        self.directory = Path(tempfile.mkdtemp(prefix="refork-service-"))

    def _start(self, command: Sequence[str | Path], probe: Callable[[], bool], **as_: Any) -> None:
        super().__init__(command, self.directory / "output.log", None, signal.SIGINT, **as_)

        def answers() -> bool:
            self.require_running()
            return probe()

        try:
            wait_until(answers, f"{command[0]} to answer")
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        try:
            super().close()
        finally:
            shutil.rmtree(self.directory, ignore_errors=True)


class Postgres(_Service):
    """The user and the database are both `postgres`, with no password."""

    user = database = "postgres"

    def __init__(self) -> None:
        super().__init__()
        installed = list(Path("/usr/lib/postgresql").glob("*/bin/initdb"))
        if not installed:
            raise FileNotFoundError("PostgreSQL is missing: run `scripts/setup`")
        self._bin = max(installed).parent
        self.url = f"postgresql://{self.user}@{self.host}:{self.port}/{self.database}"
        owner: dict[str, Any] = {}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            account = pwd.getpwnam("postgres")
            owner = {"user": account.pw_uid, "group": account.pw_gid}
            os.chown(self.directory, account.pw_uid, account.pw_gid)
        data = self.directory / "data"
        options = ["--auth=trust", "--no-sync", "--no-locale", "--encoding=UTF8", "-U", self.user]
        initdb: list[str | Path] = [self._bin / "initdb", *options, data]
        subprocess.run(initdb, cwd=self.directory, stdout=subprocess.DEVNULL, check=True, **owner)
        where = ["-h", self.host, "-p", str(self.port)]
        self._start(
            [self._bin / "postgres", "-D", data, "-F", "-k", self.directory, *where],
            lambda: _succeeds(self._bin / "pg_isready", "-U", self.user, *where),
            **owner,
        )

    def query(self, sql: str) -> str:
        """Rows as lines, with `|` between columns."""
        command: list[str | Path] = [self._bin / "psql", "-XAtc", sql, self.url]
        return subprocess.check_output(command, text=True).strip()


class Redis(_Service):
    def __init__(self) -> None:
        super().__init__()
        self.url = f"redis://{self.host}:{self.port}/0"
        self._cli = ["redis-cli", "-h", self.host, "-p", str(self.port)]
        server = ["redis-server", "--bind", self.host, "--port", str(self.port), "--save", ""]
        self._start(server, lambda: _succeeds(*self._cli, "ping"))

    def query(self, *words: str) -> str:
        return subprocess.check_output([*self._cli, *words], text=True).strip()


class MongoDB(_Service):
    def __init__(self) -> None:
        program = required(CACHE / "mongodb-6/bin/mongod")
        super().__init__()
        self.url = f"mongodb://{self.host}:{self.port}"
        where = ["--bind_ip", self.host, "--port", str(self.port), "--nounixsocket"]
        storage = ["--dbpath", str(self.directory), "--wiredTigerCacheSizeGB", "0.25"]
        self._start([program, *where, *storage], self._listens)

    def _listens(self) -> bool:
        try:
            connect(f"{self.host}:{self.port}").close()
        except ConnectionRefusedError:
            return False
        return True
