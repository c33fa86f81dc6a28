"""All that the test suites and the scripts share.

The names below run the real `refork` binary, with real interpreters and servers.
"""

from . import runtimes
from .client import Client, RawConnection, Response, connect
from .load import Failure, Load
from .paths import APPS, CACHE, ROOT, binary, example
from .processes import Daemon, free_port, is_alive
from .runtimes import Runtime
from .server import Server
from .services import MongoDB, Postgres, Redis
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
    "MongoDB",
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
