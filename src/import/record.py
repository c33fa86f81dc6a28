"""Runs a config of gunicorn, and writes down the names that it defines as JSON."""

import json
import os
import runpy
import sys
from pathlib import Path
from types import ModuleType
from unittest import mock


def plain(value: object) -> object:
    if isinstance(value, (list, tuple, set)):
        return [plain(item) for item in value]
    if isinstance(value, type):
        return f"{value.__module__}.{value.__name__}"
    return value if isinstance(value, bool) else str(value)


def main(path: str, output: str) -> None:
    variables: set[str] = set()
    read = type(os.environ).__getitem__

    def noting(environ: "os._Environ[str]", name: str) -> str:
        variables.add(str(name))
        return read(environ, name)

    with mock.patch.object(type(os.environ), "__getitem__", noting):
        defined = runpy.run_path(os.path.abspath(path), run_name="__config__")
    calls = [
        {"name": name, "values": [plain(value)], "place": os.path.relpath(path)}
        for name, value in defined.items()
        if not (name.startswith("_") or value is None or isinstance(value, ModuleType))
    ]
    Path(output).write_text(json.dumps({"calls": calls, "variables": sorted(variables)}))


main(*sys.argv[1:])
