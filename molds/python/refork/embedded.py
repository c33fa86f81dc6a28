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
        if not name.startswith("refork") or (file := self._path(name)) not in self._sources:
            return None
        is_package = file.endswith("/__init__.py")
        return ModuleSpec(name, self, is_package=is_package)  # type: ignore[arg-type]

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        path = self._path(module.__name__)
        shown = "<refork>/" + path.removeprefix("refork/")
        exec(compile(self._sources[path], shown, "exec"), vars(module))

    def modules_in(self, package: ModuleType) -> list[str]:
        folder = package.__name__.replace(".", "/") + "/"
        paths = sorted(path for path in self._sources if path.startswith(folder))
        return [path.removeprefix(folder).removesuffix(".py") for path in paths]

    def _path(self, name: str) -> str:
        stem = name.replace(".", "/")
        return f"{stem}.py" if f"{stem}.py" in self._sources else f"{stem}/__init__.py"


def run(sources: dict[str, str]) -> None:
    # A .pth file or sitecustomize may have imported an installed copy already.
    for name in [name for name in sys.modules if name.partition(".")[0] == "refork"]:
        del sys.modules[name]
    sys.meta_path.insert(0, Importer(sources))
    import_module("refork.main").main()
