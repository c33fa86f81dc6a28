"""The files through which tests steer and watch the app. See README.md."""

import contextlib
import os
import time
from pathlib import Path

DIRECTORY = Path(os.environ.get("STATE", ".")).absolute()
POLL = 0.01

identity = {"id": None, "generation": 0}


def note(event, detail="-"):
    number = "-" if identity["id"] is None else identity["id"]
    with (DIRECTORY / "journal").open("a") as journal:
        journal.write(f"{event} {os.getpid()} {number} {identity['generation']} {detail}\n")


def is_open(gate):
    return (DIRECTORY / f"gate.{gate}").exists()


def wait_for_gate(gate):
    while not is_open(gate):
        time.sleep(POLL)


def hook(name, process=None, detail="-"):
    if process:
        identity.update(id=process.nr, generation=process.generation)
    note(name, detail)
    path, fault = DIRECTORY / f"fault.{name}", []
    with contextlib.suppress(FileNotFoundError):
        fault = path.read_text().split()
    role = "mold" if identity["id"] is None else "worker"
    if not fault or fault[1:] not in ([], [role], [str(identity["generation"])]):
        return
    if fault[0] == "raise":
        raise RuntimeError(f"planted failure in {name}")
    if fault[0] == "exit":
        os._exit(3)
    while path.exists():
        time.sleep(POLL)
