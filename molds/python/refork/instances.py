"""Finds libraries' objects in the heap by class name, so that nothing is imported or patched."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import compress
from typing import Any
from weakref import WeakValueDictionary

# Objects found so far, by class name and then by id. Once frozen they cannot be found again.
_found: dict[str, WeakValueDictionary[int, Any]] = {}
# Those that take no weak reference. They are kept until their adapter forgets them.
_kept: defaultdict[str, dict[int, Any]] = defaultdict(dict)


def want(*class_names: str) -> None:
    for name in class_names:
        _found.setdefault(name, WeakValueDictionary())


def of(class_name: str) -> list[Any]:
    return [*_found[class_name].values(), *_kept[class_name].values()]


def forget(class_name: str, instance: object) -> None:
    _kept[class_name].pop(id(instance), None)


def find_among(objects: list[object]) -> None:
    for instance in select(objects, lambda cls: any(_wanted_names(cls))):
        for name in _wanted_names(type(instance)):
            try:
                _found[name][id(instance)] = instance
            except TypeError:
                _kept[name][id(instance)] = instance


def select(objects: list[object], is_wanted: Callable[[type], bool]) -> Iterator[object]:
    """Those of a wanted class. A heap has millions of objects, so no Python code runs for each."""
    # `type` rather than `isinstance`, which would wake lazy proxies through `__class__`.
    # By id, since a metaclass may make its classes unhashable.
    classes = dict(zip(map(id, map(type, objects)), map(type, objects), strict=True))
    wanted = {key for key, cls in classes.items() if is_wanted(cls)}
    return compress(objects, map(wanted.__contains__, map(id, map(type, objects))))


def _wanted_names(cls: type) -> Iterator[str]:
    names = (f"{getattr(base, '__module__', '')}.{base.__name__}" for base in cls.__mro__)
    return filter(_found.__contains__, names)
