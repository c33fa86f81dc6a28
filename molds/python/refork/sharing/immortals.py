"""Chooses the objects that become immortal: those whose never being freed no app can notice.

They are small values that cannot change, and the modules, classes, functions and code of the
installed libraries. The app's own stay mortal, since it may reload or replace them. So do
containers and instances: one that is harmless now may be given a file, a connection or a gigabyte
later, and then be dropped.
"""

import gc
import os
import re
import sys
import types
from collections.abc import Iterator
from functools import _lru_cache_wrapper
from itertools import compress
from operator import attrgetter
from typing import Any
from weakref import getweakrefcount

from refork.sharing import freezer
from refork.sharing.refcounts import LEAST_IMMORTAL_COUNT, immortalize, is_immortal

# An app has loaded its code by then. Later molds add nothing, so they cannot grow by this.
_MOLDS = 8
# A larger value has pages of its own, of which the count is on one.
_MAX_BYTES = 512
# Of the values that the first warm mold holds. More are a cache, and not the app's set-up.
_MAX_CANDIDATES = 100_000
_MAX_DEPTH = 10
_HEAP_TYPE = 1 << 9
_STANDARD_LIBRARY = os.path.dirname(types.__file__) + os.sep
_INSTALLED = re.compile(rf"^{re.escape(_STANDARD_LIBRARY)}|/(site|dist)-packages/")
_FILELESS = frozenset(("refork", *sys.builtin_module_names))
_CODE_PARTS = attrgetter("co_consts", "co_names", "co_name", "co_qualname")


def _ids(*kinds: type) -> frozenset[int]:
    """A metaclass may make its classes unhashable."""
    return frozenset(map(id, kinds))


_VALUES = _ids(str, bytes, int, float, complex, object)
_ALIASES = _ids(types.GenericAlias, types.UnionType)
# These hold only what they were made with.
_FIXED = _ids(
    *(property, classmethod, staticmethod, re.Pattern),
    *(types.BuiltinFunctionType, types.MethodDescriptorType, types.WrapperDescriptorType),
    *(types.GetSetDescriptorType, types.MemberDescriptorType, types.ClassMethodDescriptorType),
)


class Immortals:
    def __init__(self) -> None:
        self._molds = 0
        self._candidates: list[object] = []

    def extend(self) -> None:
        """In each mold, once its garbage is collected. It looks only at what is new."""
        self._molds += 1
        if self._molds > _MOLDS:
            return
        for namespace in _namespaces():
            for name, value in list(namespace.items()):
                _adopt(name)
                _adopt(value)
        for each in freezer.get_objects():
            if type(each) is types.FunctionType:
                _adopt_constants(each.__code__)
        # The boot's values stay for good under any preforking server. Later ones must first prove
        # that they last, and only once, so that a cache loses one filling at most.
        if self._molds == 1:
            for value in _held_values():
                immortalize(value)
        elif self._molds == 2:
            self._candidates = list({id(value): value for value in _held_values()}.values())
            del self._candidates[_MAX_CANDIDATES:]
        else:
            self._immortalize_survivors()

    def _immortalize_survivors(self) -> None:
        self._candidates.append(object())
        *counts, unused = map(sys.getrefcount, self._candidates)
        for value, count in zip(self._candidates, counts, strict=False):
            if count > unused:
                immortalize(value)
        self._candidates = []


def _namespaces() -> list[dict[str, Any]]:
    """Makes new libraries and the classes that they define immortal, with their dicts."""
    modules = [each for each in list(sys.modules.values()) if not is_immortal(each)]
    modules = [each for each in modules if _is_installed(each) and not getweakrefcount(each)]
    found = list(map(vars, modules))
    classes: dict[int, type] = {}
    for namespace in found:
        for name, value in list(namespace.items()):
            if issubclass(type(value), type) and id(value) not in classes and _is_own(name, value):
                lineage = (*_of_class(value, "__mro__"), *_of_class(type(value), "__mro__"))
                if not all(map(_is_of_library, lineage)):
                    continue
                for cls in (each for each in lineage if id(each) not in classes):
                    classes[id(cls)] = cls
                    if _of_class(cls, "__flags__") & _HEAP_TYPE:
                        found += gc.get_referents(_of_class(cls, "__dict__"))
    for each in (*modules, *classes.values(), *found):
        immortalize(each)
    for cls in classes.values():
        _adopt(_of_class(cls, "__mro__"))
        _adopt(_of_class(cls, "__bases__"))
    return found


def _is_installed(module: object) -> bool:
    if type(module) is not types.ModuleType:
        return False
    file = vars(module).get("__file__")
    if type(file) is str:
        return bool(_INSTALLED.search(file))
    name = vars(module).get("__name__")
    return type(name) is str and name.partition(".")[0] in _FILELESS


def _is_of_library(cls: type) -> bool:
    if not _of_class(cls, "__flags__") & _HEAP_TYPE:
        return True
    name = _of_class(cls, "__dict__").get("__module__")
    return type(name) is str and _is_installed(sys.modules.get(name))


def _is_own(name: str, cls: type) -> bool:
    """Not for a class that a function has made, or that a variable merely refers to."""
    path = _of_class(cls, "__qualname__").split(".")
    # An extension may export a class that it has not made ready, as BTrees does.
    return path[-1] == name and "<locals>" not in path and bool(_of_class(cls, "__mro__"))


def _of_class(cls: type, attribute: str) -> Any:
    """Past any metaclass, so that none of the app's code runs."""
    return vars(type)[attribute].__get__(cls)


def _adopt(target: object, depth: int = _MAX_DEPTH) -> bool:
    """Makes it immortal if all that it holds can be. Returns whether it is."""
    if is_immortal(target):
        return True
    kind = type(target)
    if id(kind) in _VALUES:
        is_safe = sys.getsizeof(target) <= _MAX_BYTES
    elif kind is types.CodeType:
        return _adopt_code(target)
    elif depth and (parts := _parts(target)) is not None:
        # Every part gets its turn, whatever becomes of the others.
        is_safe = min([_adopt(part, depth - 1) for part in parts], default=True)
        is_safe = is_safe and kind is not _lru_cache_wrapper and not getweakrefcount(target)
    else:
        # A function may keep its annotations for good, though they stay mortal themselves.
        return id(kind) in _ALIASES or _of_class(kind, "__dict__").get("__module__") == "typing"
    if is_safe:
        immortalize(target)
    return is_safe


def _parts(target: Any) -> list[object] | None:
    """What it holds, if it is of a kind that is given nothing more later."""
    kind = type(target)
    if kind is tuple or kind is frozenset:
        return list(target) if sys.getsizeof(target) <= _MAX_BYTES else None
    if kind is types.CellType:
        # Any other cell may be a `nonlocal` variable.
        held = gc.get_referents(target)
        return held if held and callable(held[0]) else None
    if kind is _lru_cache_wrapper:
        return [getattr(target, "__wrapped__", None)]
    if kind is types.FunctionType:
        is_fixed = is_immortal(target.__globals__)
    else:
        is_fixed = id(kind) in _FIXED or _is_descriptor(kind)
    if is_fixed:
        return list(_unpacked(gc.get_referents(target)))
    return None


def _unpacked(parts: list[object]) -> Iterator[object]:
    """An object's own dicts count by what they hold."""
    for part in parts:
        is_own_dict = type(part) is dict and not is_immortal(part)
        yield from gc.get_referents(part) if is_own_dict else (part,)


def _is_descriptor(kind: type) -> bool:
    """Such as `cached_property`: in plain Python, and with no finalizer."""
    bases = _of_class(kind, "__mro__")[:-1]
    defined = [_of_class(base, "__dict__") for base in bases]
    return (
        any("__get__" in names for names in defined)
        and not any("__del__" in names or "__new__" in names for names in defined)
        and all(_of_class(base, "__flags__") & _HEAP_TYPE for base in bases)
    )


def _adopt_constants(code: types.CodeType) -> None:
    if is_immortal(code):
        return
    for constant in (*code.co_consts, *code.co_names):
        if type(constant) is types.CodeType:
            _adopt_constants(constant)
        elif type(constant) is not frozenset:  # One of those can be referred to weakly.
            _adopt(constant)


def _adopt_code(code: Any) -> bool:
    parts = [code]
    for part in parts:
        if getweakrefcount(part):
            return False
        if type(part) is types.CodeType:
            parts += _CODE_PARTS(part)
        elif type(part) in (tuple, frozenset):
            parts += part
        elif id(type(part)) not in _VALUES and not is_immortal(part):
            return False  # Only code that was put together by hand has other constants.
    for part in parts:
        immortalize(part)
    return True


def _held_values() -> Iterator[object]:
    """The small mortal strings and numbers that containers and instances hold."""
    holders = freezer.get_objects()
    for start in range(0, len(holders), 1000):
        held = gc.get_referents(*holders[start : start + 1000])
        held = list(compress(held, map(_VALUES.__contains__, map(id, map(type, held)))))
        mortal = compress(held, map(LEAST_IMMORTAL_COUNT.__gt__, map(sys.getrefcount, held)))
        yield from (value for value in mortal if sys.getsizeof(value) <= _MAX_BYTES)
