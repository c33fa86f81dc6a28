"""A real, throwaway memcached on loopback."""

import getpass
import shutil
import socket
import tempfile
from pathlib import Path

from .. import PATIENCE, Daemon, free_port, wait_until


class Memcached(Daemon):
    """Give `address` to the client."""

    host = "127.0.0.1"

    def __init__(self) -> None:
        self.port = free_port()
        self.address = f"{self.host}:{self.port}"
        self._directory = Path(tempfile.mkdtemp(prefix="refork-service-"))
        # As root it must be told whom to run as.
        options = ["-l", self.host, "-p", str(self.port), "-t", "1", "-u", getpass.getuser()]
        super().__init__(["memcached", *options], self._directory / "output.log")
        try:
            wait_until(self._answers, "memcached to answer")
        except BaseException:
            self.close()
            raise

    def stats(self) -> dict[str, str]:
        """Such as `cmd_set`, and `curr_connections`, which counts the one that asks."""
        with socket.create_connection((self.host, self.port), PATIENCE) as connection:
            connection.sendall(b"stats\r\nquit\r\n")
            with connection.makefile() as reply:
                rows = [line.split() for line in reply if line.startswith("STAT ")]
        return {row[1]: row[2] for row in rows}

    def _answers(self) -> bool:
        self.require_running()
        try:
            return bool(self.stats())
        except ConnectionError:
            return False

    def close(self) -> None:
        try:
            super().close()
        finally:
            shutil.rmtree(self._directory, ignore_errors=True)
