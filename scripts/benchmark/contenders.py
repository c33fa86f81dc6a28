"""How each server is started, tuned as its own documentation advises."""

import contextlib
import json
import shlex
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from support import Client, Daemon, Server, free_port, wait_until
from support.real_apps.redmine import RUBY_YJIT
from support.real_apps.site import Site
from support.server import merge

from . import usage
from .workload import Workload

_CONFIGS = Path(__file__).with_name("peers")
_BOOT_SECONDS = 180


@dataclass(frozen=True)
class Contender:
    name: str
    # A peer's shell command, with {placeholders}. Empty for refork.
    command: str = ""
    # "rack", "wsgi" or "asgi", for a peer.
    interface: str = ""
    workers: int = 8
    threads: int = 1
    config: Mapping[str, Any] = field(default_factory=dict)
    env: Mapping[str, str] = field(default_factory=dict)
    binary: Path | None = None
    # An address of refork's, beside the plain port.
    also_listens: str = ""
    # Tells apart several set-ups of one server in a scenario.
    setup: str = ""

    @property
    def label(self) -> str:
        return f"{self.name}, {self.setup}" if self.setup else self.name

    @property
    def is_refork(self) -> bool:
        return not self.command

    def serves(self, load: Workload) -> bool:
        interface = "rack" if load.site.is_rack else "asgi" if load.site.is_asgi else "wsgi"
        return self.is_refork or (load.has_peers and self.interface == interface)

    def configured(self, config: Mapping[str, Any]) -> "Contender":
        """With a scenario's settings, under any that the variant has."""
        return replace(self, config=merge(config, self.config))


_PUMA = "{ruby} {bin}/puma -e production -b tcp://127.0.0.1:{port} -C {configs}/puma.rb {app}"
_GUNICORN = "{interpreter} -m gunicorn -b 127.0.0.1:{port} -w {workers} --no-control-socket"

PEERS = (
    Contender(
        "unicorn",
        "{ruby} {bin}/unicorn -E production -l 127.0.0.1:{port} -c {configs}/unicorn.rb {app}",
        "rack",
    ),
    Contender("puma", _PUMA, "rack"),
    Contender("puma-threads", _PUMA, "rack", workers=2, threads=4),
    Contender("gunicorn", _GUNICORN + " --preload {app}", "wsgi"),
    Contender("gunicorn-tuned", _GUNICORN + " -c {configs}/gunicorn_tuned.py {app}", "wsgi"),
    Contender(
        "granian",
        "{interpreter} -m granian --interface wsgi --host 127.0.0.1 --port {port} --no-ws"
        " --workers {workers} --blocking-threads {threads} {app}",
        "wsgi",
    ),
    Contender(
        "uvicorn",
        "{interpreter} -m uvicorn --host 127.0.0.1 --port {port} --workers {workers}"
        " --loop uvloop --http httptools --no-access-log {app}",
        "asgi",
    ),
    Contender(
        "granian-asgi",
        "{interpreter} -m granian --interface asgi --host 127.0.0.1 --port {port} --loop uvloop"
        " --workers {workers} {app}",
        "asgi",
    ),
)


def deployable(peer: Contender) -> list[Contender]:
    """As it is set up for deploys with no downtime, which USR1 then begins."""
    if peer.name == "unicorn":
        return [replace(peer, command="{configs}/unicorn_usr2.sh " + peer.command, setup="USR2")]
    if peer.name == "puma":
        return [replace(peer, command="BENCH_PHASED=1 " + peer.command, setup="phased restart")]
    return []


def variant(name: str, settings: Sequence[str]) -> Contender:
    """Each setting is `config.key=value`, `ENVIRONMENT_VARIABLE=value` or `binary=PATH`."""
    contender = Contender(name)
    for setting in settings:
        key, equals, text = setting.partition("=")
        if not equals:
            raise ValueError(f"a variant's setting is KEY=VALUE, not {setting!r}")
        if key == "binary":
            contender = replace(contender, binary=Path(text).resolve(strict=True))
        elif key.isupper():
            contender = replace(contender, env={**contender.env, key: text})
        else:
            value: Any = text
            if not key.startswith("env."):
                with contextlib.suppress(ValueError):
                    value = json.loads(text)
            for part in reversed(key.split(".")):
                value = {part: value}
            contender = replace(contender, config=merge(contender.config, value))
    return contender


@contextlib.contextmanager
def running(contender: Contender, site: Site, records: Path) -> Iterator[tuple[Daemon, int]]:
    """Yields the server and its port once it has booted, and keeps its logs in `records`."""
    port = free_port()
    with _start(contender, site, port, records) as server:
        wait_until(lambda: _answers(server, port), "the first answer", _BOOT_SECONDS)
        if isinstance(server, Server):
            server.wait_for_full_strength(timeout=_BOOT_SECONDS)
        # After a warm-up, the time counts from readiness.
        if "warmup" not in contender.config:
            wait_until(lambda: usage.is_idle(server), "every worker to boot", _BOOT_SECONDS)
        yield server, port
        server.require_running()
        if isinstance(server, Server):
            (records / "status.json").write_text(json.dumps(server.status(), indent=2))
            shutil.copy(server.output_path, records)


def _start(contender: Contender, site: Site, port: int, records: Path) -> Daemon:
    if contender.is_refork:
        config = {
            "listen": [f"127.0.0.1:{port}", *filter(None, [contender.also_listens])],
            "workers": contender.workers,
            "threads": contender.threads,
            "refork": {"after": "auto"},
            "log": {"file": records / "refork.log"},
        }
        options = {"env": contender.env, "binary": contender.binary, "wait": False}
        return site.serve(merge(config, contender.config), **options)

    interpreter = site.runtime.interpreter
    bundler = ["-rbundler/setup"] if (site.directory / "Gemfile").exists() else []
    root = interpreter.parent if site.runtime == RUBY_YJIT else Path("/")
    command = contender.command.format(
        interpreter=shlex.quote(str(interpreter)),
        ruby=shlex.join([str(interpreter), *bundler]),
        bin=shlex.quote(str(root / "usr/bin")),
        configs=shlex.quote(str(_CONFIGS)),
        runtime=site.runtime.name,
        app=site.app,
        port=port,
        workers=contender.workers,
        threads=contender.threads,
    )
    sizes = {"BENCH_WORKERS": str(contender.workers), "BENCH_THREADS": str(contender.threads)}
    env = {**site.runtime.env, **site.env, **sizes}
    return Daemon(
        ["sh", "-c", f"exec env {command}"], records / "output.log", env, cwd=site.directory
    )


def _answers(server: Daemon, port: int) -> bool:
    server.require_running()
    try:
        with Client(f"127.0.0.1:{port}", _BOOT_SECONDS) as client:
            client.get("/favicon.ico")
    except OSError:
        return False
    return True
