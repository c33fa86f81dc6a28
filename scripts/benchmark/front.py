"""TLS, HTTP/2 and static files, from refork alone and from nginx in front of it."""

import atexit
import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from support import Daemon, Server, connect, free_port, tls, wait_until

from . import traffic
from .contenders import Contender
from .measures import Run
from .results import Figures
from .workload import Workload

_BEHIND_NGINX = "behind nginx"
_ASSET = "assets/app.css"


@functools.cache
def _files() -> Path:
    directory = Path(tempfile.mkdtemp(prefix="refork-"))
    atexit.register(shutil.rmtree, directory)
    # nginx's worker may run as another user.
    directory.chmod(0o755)
    (directory / "assets").mkdir()
    for name, text in (tls.pair() | {_ASSET: "a{top:0}" * 256}).items():
        (directory / name).write_text(text)
    return directory


def lineup(server: Contender) -> list[Contender]:
    server = replace(server, workers=2)
    return [replace(server, setup=_BEHIND_NGINX), server] if server.is_refork else []


def prepare(server: Contender, _load: Workload) -> Contender:
    if server.setup == _BEHIND_NGINX:
        return replace(server, also_listens=f"unix:{_files()}/app.sock")
    pair = {"certificate": _files() / "cert.pem", "key": _files() / "key.pem"}
    server = server.configured({"tls": pair, "static": {"/assets": _files() / "assets"}})
    return replace(server, also_listens="https://127.0.0.1:0")


async def measure(run: Run) -> Figures:
    assert isinstance(run.server, Server)
    with _ports(run.server) as (plain, secure):
        traffic.wrk(secure, 32, 1, "https")
        totals = {
            "over_tls": traffic.wrk(secure, 32, run.seconds, "https"),
            "over_h2": traffic.h2load(secure, 4, 8, run.seconds),
            "static": traffic.wrk(plain, 32, run.seconds, path=f"/{_ASSET}"),
        }
    rates: Figures = {name: each.per_second for name, each in totals.items()}
    return rates | {"failed": sum(each.failed for each in totals.values())}


@contextlib.contextmanager
def _ports(server: Server) -> Iterator[list[int]]:
    """The plain one and the secure one."""
    if "tls" in server.config:
        yield [int(address.rpartition(":")[2]) for address in server.status()["listen"]]
        return
    plain, secure = free_port(), free_port()
    config = (Path(__file__).with_name("peers") / "nginx.conf").read_text()
    for name, value in {"FILES": _files(), "PLAIN_PORT": plain, "TLS_PORT": secure}.items():
        config = config.replace(name, str(value))
    (server.directory / "nginx.conf").write_text(config)
    command: list[str | Path] = [
        "nginx",
        "-e",
        "stderr",
        "-p",
        server.directory,
        "-c",
        "nginx.conf",
    ]
    with Daemon(
        command, server.directory / "nginx.log", {"PATH": f"{os.environ['PATH']}:/usr/sbin"}
    ) as nginx:

        def is_listening() -> bool:
            nginx.require_running()
            with contextlib.suppress(ConnectionRefusedError), connect(f"127.0.0.1:{secure}"):
                return True
            return False

        wait_until(is_listening, "nginx to listen")
        yield [plain, secure]
