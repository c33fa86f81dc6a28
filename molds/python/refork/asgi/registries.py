"""The lists and sets in which a second start-up would enter the same thing twice."""

import asyncio
import os
import sys
from collections import deque
from collections.abc import Collection, Iterator
from itertools import islice
from types import ModuleType
from typing import Any

_DEPTH = 3
# Each object that is looked at costs a page that this worker no longer shares.
_MOST_OBJECTS = 10_000
# Frameworks keep whatever the app likes in these.
_NAMESPACES = (
    "fastapi.applications",
    "starlette.applications",
    "starlette.datastructures",
    "types",
)


class Registries:
    """Those that the app's modules lead to through dicts and its own objects, and logging's."""

    def __init__(self) -> None:
        self._lengths = [(name, each, _length(each)) for name, each in _find()]

    def grown(self) -> list[str]:
        return [name for name, each, length in self._lengths if _length(each) > length]


def _length(registry: Collection[object]) -> int:
    """A task of the first start-up has ended, and does no harm there."""
    if registry and asyncio.isfuture(next(iter(registry))):
        return 0
    return len(registry)


def _find() -> Iterator[tuple[str, Any]]:
    modules = {name: each for name, each in sys.modules.copy().items() if _is_apps(each)}
    pending: deque[tuple[str, Any, int]] = deque((*each, 0) for each in modules.items())
    seen = {id(each) for each in modules.values()}
    while pending and len(seen) < _MOST_OBJECTS:
        name, whole, depth = pending.popleft()
        for key, part in list(islice(_parts(whole, modules).items(), _MOST_OBJECTS)):
            if type(key) is not str or key.startswith("__") or id(part) in seen:
                continue
            seen.add(id(part))
            if type(part) in (list, set, deque):
                yield f"{name}.{key}", part
            elif depth < _DEPTH and type(part) is not ModuleType:
                pending.append((f"{name}.{key}", part, depth + 1))
    if logging := sys.modules.get("logging"):
        for logger in (logging.root, *logging.root.manager.loggerDict.copy().values()):
            if isinstance(logger, logging.Logger):
                yield f"the handlers of the logger {logger.name}", logger.handlers


def _parts(whole: Any, modules: Collection[str]) -> Any:
    # `type`, since `isinstance` and `vars` would wake a lazy proxy.
    cls = type(whole)
    if issubclass(cls, dict):
        return whole if cls.__module__ in ("builtins", "collections") else {}
    if issubclass(cls, type):
        return vars(whole) if whole.__module__ in modules else {}
    if cls is ModuleType or cls.__module__ in modules or cls.__module__ in _NAMESPACES:
        try:
            return object.__getattribute__(whole, "__dict__")
        except AttributeError:
            return {}
    return {}


def _is_apps(module: object) -> bool:
    path = str(vars(module).get("__file__")) if type(module) is ModuleType else ""
    return path.startswith(os.path.join(os.getcwd(), "")) and "-packages/" not in path
