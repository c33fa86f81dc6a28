"""Runs the real `refork` binary, with real interpreters and servers, for tests and scripts."""

from . import runtimes
from .client import Client, RawConnection, Response, connect
from .load import Failure, Load
from .paths import APPS, CACHE, ROOT, binary, example
from .processes import Daemon, free_port, is_alive
from .runtimes import Runtime
from .server import Server
from .services import Postgres, Redis
from .waiting import PATIENCE, wait_until

__all__ = [
    "APPS",
    "CACHE",
    "PATIENCE",
    "ROOT",
    "Client",
    "Daemon",
    "Failure",
    "Load",
    "Postgres",
    "RawConnection",
    "Redis",
    "Response",
    "Runtime",
    "Server",
    "binary",
    "connect",
    "example",
    "free_port",
    "is_alive",
    "runtimes",
    "wait_until",
]
