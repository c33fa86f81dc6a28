"""Runs a config of gunicorn, and writes down the names that it defines as JSON."""

import json
import os
import runpy
import sys
from importlib import import_module
from pathlib import Path
from types import FrameType, ModuleType
from unittest import mock


def plain(value: object) -> object:
    if isinstance(value, (list, tuple, set)):
        return [plain(item) for item in value]
    if isinstance(value, type):
        return f"{value.__module__}.{value.__name__}"
    if isinstance(value, bool):
        return value
    # An enum, such as ssl.CERT_NONE, counts as its number.
    return str(int(value) if isinstance(value, int) else value)


def installed_settings() -> list[str] | None:
    try:
        return [setting.name for setting in import_module("gunicorn.config").KNOWN_SETTINGS]
    except ImportError:
        return None


def is_read_by_config(frame: FrameType | None) -> bool:
    """Libraries read many variables of their own."""
    while frame and frame.f_globals.get("__name__") in ("os", "collections.abc"):
        frame = frame.f_back
    module = frame.f_globals if frame else {}
    is_standard = str(module.get("__name__")).partition(".")[0] in sys.stdlib_module_names
    return not (is_standard or "-packages/" in str(module.get("__file__")))


def main(path: str, output: str) -> None:
    read: set[str] = set()
    before, get = dict(os.environ), type(os.environ).__getitem__
    source = Path(path).read_bytes() if Path(path).is_file() else b""

    def noting(environ: "os._Environ[str]", name: str) -> str:
        if os.fsencode(name) in source or is_read_by_config(sys._getframe(1)):
            read.add(os.fsdecode(name))
        return get(environ, name)

    with mock.patch.object(type(os.environ), "__getitem__", noting):
        if path.startswith("python:"):
            defined = vars(import_module(path.removeprefix("python:")))
        else:
            defined = runpy.run_path(os.path.abspath(path), run_name="__config__")
    changed = {name for name, _ in before.items() ^ os.environ.items()}
    calls = [
        {"name": name, "values": [plain(value)], "place": path}
        for name, value in defined.items()
        if not (name.startswith("_") or value is None or isinstance(value, ModuleType))
    ]
    settings = installed_settings()
    recording = {"calls": calls, "read": [*read], "changed": [*changed], "settings": settings}
    Path(output).write_text(json.dumps(recording))


main(*sys.argv[1:])
