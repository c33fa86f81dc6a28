"""Walks from the app's own variables to what they hold.

To touch an object is to copy its page. So the walk is short, and passes over the code that the
boot left. It runs none of the app's code.
"""

import gc
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from functools import _lru_cache_wrapper, partial
from itertools import islice
from types import (
    BuiltinFunctionType,
    FrameType,
    FunctionType,
    GeneratorType,
    MemberDescriptorType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any, NamedTuple

from refork.state import owners
from refork.state.owners import Owner

# The keys of a `holding` report.
Fact = dict[str, object]

_MOST_VARIABLES = 5000
_MOST_ENTRIES = 16
_DEEPEST = 6
# Libraries' objects in a row.
_DEEPEST_IN_LIBRARIES = 2
_CONSTANTS = (str, bytes, int, float, tuple, frozenset)
_CODE = (ModuleType, BuiltinFunctionType, property, classmethod, staticmethod)


class Variable(NamedTuple):
    # As a finding shows it, and as the code in `path` calls it.
    name: str
    word: str
    value: Any
    path: str
    depth: int = 0
    in_libraries: int = 0

    def child(self, suffix: str, word: str, value: object, path: str = "") -> "Variable":
        name, depth = self.name + suffix, self.depth + 1
        return Variable(name, word, value, path or self.path, depth, self.in_libraries)


# For each of the app's modules: how many names it has had, and those that may lead to data.
_modules: dict[str, tuple[int, list[str]]] = {}
_imported = 0


def is_a(value: object, *kinds: type) -> bool:
    """Unlike `isinstance`, this wakes no lazy proxy."""
    return issubclass(type(value), kinds)


def walk(app: object, roots: Iterable[Variable]) -> list[Variable]:
    """Nearest first. An object is listed under each of its names."""
    found = [*_globals(), *roots, Variable("app", "", app, "")]
    entered: set[int] = set()
    for variable in found:
        if len(found) > _MOST_VARIABLES:
            break
        if variable.depth < _DEEPEST and id(variable.value) not in entered:
            entered.add(id(variable.value))
            try:
                found += _children(variable)
            except (RuntimeError, ValueError):  # Another thread has changed it.
                continue
    return found


def _globals() -> Iterator[Variable]:
    _find_modules()
    for module_name, (known, words) in list(_modules.items()):
        if type(module := sys.modules.get(module_name)) is not ModuleType:
            continue
        names = vars(module)
        if len(names) != known:
            new = list(islice(reversed(names), max(len(names) - known, 0)))
            words.extend(word for word in new if _is_data(word, names.get(word), module_name))
            _modules[module_name] = len(names), words
        for word in words:
            yield Variable(f"{module_name}.{word}", word, names.get(word), names["__file__"])


def _find_modules() -> None:
    global _imported
    # A module moves to the end once it has run.
    count, _imported = len(sys.modules) - _imported, len(sys.modules)
    for name in list(islice(reversed(sys.modules), count + _MOST_ENTRIES if count > 0 else 0)):
        if type(module := sys.modules.get(name)) is ModuleType and name not in _modules:
            path = vars(module).get("__file__")
            if type(path) is str and owners.of(path, name) is Owner.APP:
                _modules[name] = 0, []


def _is_data(word: object, value: Any, module: str) -> bool:
    if type(word) is not str or word.endswith("__") or is_a(value, *_CODE):
        return False
    if type(value) is FunctionType:
        return bool(value.__closure__) and value.__code__.co_freevars != ("__class__",)
    if is_a(value, type):
        names = _of_class(value)
        members = ((key, each) for key, each in list(names.items()) if not is_a(each, type))
        is_own = names.get("__module__") == module
        return is_own and any(_is_data(key, each, module) for key, each in members)
    if word.isupper() and is_a(value, *_CONSTANTS):
        return bool(_imported and not value)
    return is_a(value, _lru_cache_wrapper) or "__get__" not in _of_class(type(value))


def _of_class(cls: type) -> Any:
    return vars(type)["__dict__"].__get__(cls)


def _children(variable: Variable) -> Iterator[Variable]:
    value = variable.value
    if value is None or type(value) in (str, int, float, bool, bytes):
        return
    if is_a(value, dict):
        for key, each in list(islice(dict.items(value), _MOST_ENTRIES)):
            # Any other key may be a secret.
            if type(key) is str and key.isidentifier() and not any(map(str.isdigit, key)):
                yield variable.child(f"[{key!r}]", key, each)
            else:
                yield variable.child("[…]", variable.word, each)
    elif type(value) in (list, tuple) and len(value) <= _MOST_ENTRIES // 4:
        for number, each in enumerate(value):
            yield variable.child(f"[{number}]", "", each)
    if is_a(value, FunctionType, MethodType, partial, GeneratorType, FrameType, _lru_cache_wrapper):
        yield from _held_by_code(variable)
    elif is_a(value, type):
        yield from _class_attributes(variable)
    elif not is_a(value, *_CODE):
        yield from _attributes(variable)


def _held_by_code(variable: Variable) -> Iterator[Variable]:
    value = variable.value
    if type(value) is FunctionType:
        code = value.__code__
        if owners.of(code.co_filename, value.__globals__.get("__name__")) in (
            Owner.APP,
            Owner.LIBRARY,
        ):
            for word, cell in zip(code.co_freevars, value.__closure__ or (), strict=True):
                for each in gc.get_referents(cell):
                    yield variable.child(f".{word}", word, each, code.co_filename)
    elif type(value) is MethodType:
        yield variable.child("", variable.word, value.__self__)
    elif type(value) is FrameType:  # Up to Python 3.10, a generator keeps its values in one.
        for each in gc.get_referents(value):
            if sequence_size(each) is not None:
                yield variable.child("", variable.word, each)
    elif type(value) is not _lru_cache_wrapper or value.cache_info().currsize <= _MOST_ENTRIES:
        for each in gc.get_referents(value):
            is_cache = type(each) is dict and "__wrapped__" not in each and "__name__" not in each
            for held in list(islice(each.values(), _MOST_ENTRIES)) if is_cache else [each]:
                if not is_a(held, type, FunctionType) and (
                    held is not each or type(held) is not dict
                ):
                    yield variable.child("()", variable.word, held)


def _class_attributes(variable: Variable) -> Iterator[Variable]:
    path, owner = home_of(variable.value)
    if owner is Owner.APP:
        for word, each in list(_of_class(variable.value).items()):
            if _is_data(word, each, ""):
                yield variable.child(f".{word}", word, each, path)


def _attributes(variable: Variable) -> Iterator[Variable]:
    value = variable.value
    path, owner = home_of(type(value))
    if owner is Owner.LIBRARY and variable.in_libraries < _DEEPEST_IN_LIBRARIES:
        variable = variable._replace(in_libraries=variable.in_libraries + 1)
    elif type(value) in (SimpleNamespace, threading.local):
        path = variable.path
    elif owner is not Owner.APP:
        return
    for word, each in _fields(value):
        if type(word) is str and not word.endswith("__"):
            yield variable.child(f".{word}", word, each, path)


def _fields(value: object) -> list[tuple[object, object]]:
    read: Any = threading.local if is_a(value, threading.local) else object
    try:
        return list(dict.items(read.__getattribute__(value, "__dict__")))
    except (AttributeError, TypeError):
        fields: list[tuple[object, object]] = []
        for word, slot in list(_of_class(type(value)).items()):
            try:
                if type(slot) is MemberDescriptorType:
                    fields.append((word, slot.__get__(value)))
            except AttributeError:
                continue
        return fields


def home_of(cls: type) -> tuple[str, Owner]:
    name = _of_class(cls).get("__module__")
    module = sys.modules.get(name) if type(name) is str else None
    path = vars(module).get("__file__") if type(module) is ModuleType else None
    return (path, owners.of(path, name)) if type(path) is str else ("", Owner.RUNTIME)


def queue_size(value: Any) -> int | None:
    """Of a queue between threads or tasks."""
    if queue := sys.modules.get("queue"):
        if is_a(value, queue.Queue):
            return len(value.queue)
        if type(value) is queue.SimpleQueue:
            return int(value.qsize())
    if (queues := sys.modules.get("asyncio.queues")) and is_a(value, queues.Queue):
        return len(value._queue)
    return None


def sequence_size(value: Any) -> int | None:
    kind: Any
    for kind in (list, deque, bytearray):
        if is_a(value, kind):
            return int(kind.__len__(value))
    if type(value) in _ITERATORS:
        return int(value.__length_hint__())
    return queue_size(value)


_ITERATORS = (type(iter([0])), type(iter((0,))), type(iter(range(1))))
