"""Finds libraries' objects in the heap by class name, so that nothing is imported or patched."""

from contextlib import suppress
from typing import Any
from weakref import WeakValueDictionary

# Objects found so far, by class name and then by id. Once frozen they cannot be found again.
_found: dict[str, WeakValueDictionary[int, Any]] = {}


def want(*class_names: str) -> None:
    for name in class_names:
        _found.setdefault(name, WeakValueDictionary())


def of(class_name: str) -> list[Any]:
    return list(_found[class_name].values())


def find_among(objects: list[object]) -> None:
    # `type` rather than `isinstance`, which would wake lazy proxies through `__class__`.
    classes = {id(cls): cls for cls in map(type, objects)}
    wanted: dict[int, list[WeakValueDictionary[int, Any]]] = {}
    for key, cls in classes.items():
        for base in cls.__mro__:
            if (name := f"{getattr(base, '__module__', '')}.{base.__name__}") in _found:
                wanted.setdefault(key, []).append(_found[name])
    for instance in objects:
        for found in wanted.get(id(type(instance)), ()):
            with suppress(TypeError):  # It takes no weak references.
                found[id(instance)] = instance
