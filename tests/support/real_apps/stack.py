"""An app together with the servers and mocks that it talks to."""

import contextlib
import shutil
from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from .. import APPS, Client, Postgres, Server
from .site import Site

Counts = dict[str, float]


class Stack(ABC):
    """Starts its services with no data but the seed's, and leaves closing them to `exits`."""

    site: Site
    postgres: Postgres
    # Rows that each journey adds, once each. Background jobs write some of them.
    WRITES: ClassVar[dict[str, str]]

    @abstractmethod
    def __init__(self, site: Site, exits: contextlib.ExitStack) -> None: ...

    @abstractmethod
    def journey(self, client: Client, number: int) -> None:
        """One user's visit, which uses every service."""

    @abstractmethod
    def telemetry(self) -> Counts:
        """What has been reported. That is all only once the server has stopped."""

    @contextlib.contextmanager
    def watching(self, server: Server) -> Iterator[None]:
        """Surrounds all journeys, and checks what only a running server can show."""
        yield

    def rows(self) -> Counts:
        query = self.postgres.query
        return {kind: int(query(f"select count(*) from {of}")) for kind, of in self.WRITES.items()}


def lay_over(directory: Path, app: str, appended: tuple[str, ...]) -> None:
    """Copies tests/apps/APP over a generated project. The `appended` files add to its own."""
    generated = {name: (directory / name).read_text() for name in appended}
    shutil.copytree(APPS / app, directory, dirs_exist_ok=True)
    for name, text in generated.items():
        (directory / name).write_text(f"{text}\n{(APPS / app / name).read_text()}")
