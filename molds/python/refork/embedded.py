"""Imports the `refork` package from the monitor's copy, whatever else is installed.

The bootstrap evaluates this file by hand and calls `run`.
"""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType


class Importer:
    """A finder and loader for `sys.meta_path`."""

    def __init__(self, sources: dict[str, str]) -> None:
        self._sources = sources

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if _path(name) not in self._sources:
            return None
        return ModuleSpec(name, self, is_package=name == "refork")  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        path = _path(module.__name__)
        shown = "<refork>/" + path.removeprefix("refork/")
        exec(compile(self._sources[path], shown, "exec"), vars(module))


def _path(name: str) -> str:
    return "refork/__init__.py" if name == "refork" else name.replace(".", "/") + ".py"


def run(sources: dict[str, str]) -> None:
    # A .pth file or sitecustomize may have imported an installed copy already.
    for name in [name for name in sys.modules if name.partition(".")[0] == "refork"]:
        del sys.modules[name]
    sys.meta_path.insert(0, Importer(sources))
    import_module("refork.main").main()
