"""Runs a job's command in a fork of the mold, as the interpreter would have."""

import os
import re
import signal
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from refork import callers
from refork.hooks import Hooks
from refork.orders import Orders
from refork.title import set_title

_BETWEEN_JOBS, _BETWEEN_WORDS = "\x1e", "\x1f"
_PYTHON = r"python[\d.]*"


class _ApartError(Exception):
    """Says why a job cannot run in a fork."""


class Program(NamedTuple):
    words: list[str]
    # A script's path, or a module's name.
    target: str
    is_module: bool
    arguments: list[str]

    def prepare(self) -> None:
        set_title(" ".join(self.words))
        sys.argv[:] = [self.target, *self.arguments]
        if not self.is_module:
            sys.path.insert(0, os.path.dirname(os.path.realpath(self.target)))
        signal.signal(signal.SIGINT, signal.default_int_handler)
        # The loop of an ASGI app has its lifespan's tasks.
        if asyncio := sys.modules.get("asyncio"):
            asyncio.set_event_loop(asyncio.new_event_loop())

    def run(self) -> None:
        runpy = import_module("runpy")
        if self.is_module:
            runpy.run_module(self.target, run_name="__main__", alter_sys=True)
        else:
            runpy.run_path(self.target, run_name="__main__")


def choose(listed: str, hooks: Hooks, orders: Orders) -> dict[str, Program]:
    """Once the app has loaded. Returns those of the `boot` order's jobs that a fork can run."""
    programs = {}
    for job in filter(None, listed.split(_BETWEEN_JOBS)):
        name, *words = job.split(_BETWEEN_WORDS)
        try:
            program = _program(words)
            if "before_fork" in hooks and "after_worker_fork" in hooks:
                raise _ApartError("`before_fork` may stop what only `after_worker_fork` starts")
            if place := _look_at_arguments(program):
                raise _ApartError(f"{place} looks at the command line while the app loads")
        except _ApartError as why:
            orders.report("apart", job=name, why=why)
        else:
            programs[name] = program
    return programs


def _program(words: list[str]) -> Program:
    path = import_module("shutil").which(words[0])
    if not path:
        raise _ApartError(f"there is no program {words[0]}")
    if not _is_own_python(path):
        with open(path, "rb") as file:
            first = file.readline(512).decode(errors="replace")
        shebang = first[2:].split() if first.startswith("#!") else []
        if not shebang or not _is_own_python(import_module("shutil").which(shebang[-1]) or ""):
            raise _ApartError(f"{path} is not a program of the app's Python")
        return Program(words, path, False, words[1:])
    if words[1:2] == ["-m"] and words[2:] and find_spec(words[2].partition(".")[0]):
        return Program(words, words[2], True, words[3:])
    if words[1:] and os.path.isfile(words[1]):
        return Program(words, words[1], False, words[2:])
    raise _ApartError("it gives Python neither just a script nor just a module")


def _is_own_python(path: str) -> bool:
    """Virtualenvs share the interpreter, and not its packages."""
    own, other = Path(sys.executable), Path(path)
    is_python = re.fullmatch(_PYTHON, other.name)
    return bool(is_python) and other.parent.samefile(own.parent) and other.samefile(own)


def _look_at_arguments(program: Program) -> str | None:
    """Where the app's own code tests `sys.argv` for this program, as settings often do."""
    names = [Path(program.target).stem, *program.arguments]
    words = [re.escape(word) for word in names if word.isidentifier()]
    test = rf"""argv.*["']({"|".join(words)})\b|["']({"|".join(words)})\b.*argv"""
    for module in list(sys.modules.values()) if words else ():
        path = vars(module).get("__file__") if type(module) is type(sys) else None
        if isinstance(path, str) and path.endswith(".py") and callers.is_apps(path):
            lines = import_module("linecache").getlines(path)
            for number, line in enumerate(lines, 1):
                if "argv" in line and re.search(test, line):
                    return f"{path}:{number}"
    return None
