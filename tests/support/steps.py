"""Steps that tests of any app take."""

import signal
from pathlib import Path

from . import tls
from .server import Json, Server


def promote(server: Server) -> Json:
    """Reforks, and returns the status once every worker is of the new generation."""
    generation = server.status()["generation"]
    server.command("promote")
    return server.wait_for_full_strength(generation + 1)


def promote_and_retire(server: Server) -> Json:
    """The same where a worker is pinned. It is retired, and stays until it has lost nothing."""
    generation = server.status()["generation"]
    server.command("promote")
    [pinned] = [worker["pid"] for worker in server.status()["workers"] if worker["pinned_by"]]
    server.command("kill", f"pid:{pinned}")
    return server.wait_for_full_strength(generation + 1)


def has_reached(status: Json, generation: int) -> bool:
    """Whether every worker is of that generation or a later one, but for some that are pinned."""
    free = [worker["generation"] for worker in status["workers"] if not worker["pinned_by"]]
    return bool(min(free, default=0) >= generation)


def assert_promotion_refused(server: Server) -> None:
    generation = server.status()["generation"]
    assert server.command("promote", check=False).returncode != 0
    assert server.status()["generation"] == generation


def stop(server: Server) -> None:
    server.command("stop")
    assert server.wait_for_exit() == 0


def open_gate(server: Server, name: str) -> None:
    """Lets an app go on that waits for the file `gate.NAME`."""
    (server.directory / f"gate.{name}").touch()


def renew_certificate(server: Server, directory: Path) -> None:
    renewals = len(server.events("certificates"))
    tls.install(directory)
    server.signal(signal.SIGUSR1)
    assert server.wait_for_event("certificates", renewals + 1)["outcome"] == "done"
