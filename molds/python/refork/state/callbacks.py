"""The functions that run at an exit, in each fork and on threads, and the variables they name."""

import atexit
import os
import re
import sys
from collections.abc import Iterator
from functools import partial
from threading import Thread
from types import FunctionType, MethodType
from typing import Any, NamedTuple

from refork.hooks import Hooks
from refork.state import asks, owners, source
from refork.state.owners import Owner
from refork.state.source import Spot
from refork.state.variables import Variable
from refork.watched import StandIn

_MOST = 256
_DEEPEST_CALL = 3


class Callback(NamedTuple):
    function: Any
    arguments: tuple[object, ...]

    @property
    def spot(self) -> Spot:
        return Spot(self.function.__code__.co_filename, self.function.__code__.co_firstlineno)

    @property
    def is_apps(self) -> bool:
        return _owner(self.function) is Owner.APP

    def code_about(self, variable: Variable, depth: int = _DEEPEST_CALL) -> list[list[str]]:
        """What it runs. A library's code knows no variable of another file's."""
        if not variable.word or not (self.is_apps or self.spot.path == variable.path):
            return []
        return source.reach(self.spot, variable.path, depth)

    def has(self, pattern: str, variable: Variable) -> bool:
        return any(re.search(pattern, line) for body in self.code_about(variable) for line in body)

    def variables(self) -> Iterator[Variable]:
        code, names = self.function.__code__, self.function.__globals__
        module = names.get("__name__")
        whole = Variable(
            f"{module}.{self.function.__qualname__}", "", self.function, code.co_filename
        )
        yield whole
        for word, argument in zip(
            code.co_varnames[: code.co_argcount], self.arguments, strict=False
        ):
            yield whole.child(f".{word}", word, argument)
        for word in () if self.is_apps else code.co_names:
            if word in names:
                yield Variable(f"{module}.{word}", word, names[word], code.co_filename)


at_exit: list[Callback] = []
_at_fork: list[Callback] = []


def _owner(function: FunctionType) -> Owner:
    return owners.of(function.__code__.co_filename, function.__globals__.get("__name__"))


def _callbacks(function: Any, arguments: tuple[object, ...] = ()) -> list[Callback]:
    """One or, if its code needs no watching, none."""
    if type(function) is partial:
        return _callbacks(function.func, (*function.args, *arguments))
    if type(function) is MethodType:
        return _callbacks(function.__func__, (function.__self__, *arguments))
    if type(function) is FunctionType and _owner(function) in (Owner.APP, Owner.LIBRARY):
        return [Callback(function, arguments)]
    return []


def of_thread(thread: Thread) -> list[Callback]:
    fields = vars(thread)
    if target := fields.get("_target") or fields.get("function"):
        return _callbacks(target, tuple(fields.get("_args") or fields.get("args") or ()))
    return _callbacks(type(thread).run, (thread,))


def roots(threads: list[Thread]) -> Iterator[Variable]:
    for callback in (*at_exit, *(each for thread in threads for each in of_thread(thread))):
        yield from callback.variables()


def renews(variable: Variable) -> bool:
    """Whether each fork gives it a new value."""
    if not variable.word:
        return False
    bodies = (body for callback in _at_fork for body in callback.code_about(variable, depth=1))
    return any(source.resets(body, variable.word) for body in bodies) or (
        asks.keeps_asking(variable.path)
        and source.resets_after_fork_check(variable.path, variable.word)
    )


def is_set_in_each_fork(variable: Variable) -> bool:
    return any(callback.has(rf"\b{variable.word}\b.* = ", variable) for callback in _at_fork)


def watch() -> None:
    _Register(atexit, "register")
    _Unregister(atexit, "unregister")
    _RegisterAtFork(os, "register_at_fork")


def add_hooks(hooks: Hooks) -> None:
    at_exit.extend(_callbacks(hooks.function("before_worker_exit")))
    for name in ("after_worker_fork", "after_worker_ready"):
        _at_fork.extend(_callbacks(hooks.function(name)))


class _Register(StandIn):
    def __call__(self, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
        self.function(function, *arguments, **keywords)
        for callback in _callbacks(function, arguments)[: _MOST - len(at_exit)]:
            at_exit.append(callback)
            # What a module registers as it loads is meant for every process that has the module.
            if callback.is_apps and (frame := sys._getframe(1)).f_code.co_name != "<module>":
                asks.note(asks.EXIT_HANDLER, None, frame)
        return function


class _Unregister(StandIn):
    def __call__(self, function: Any, /) -> None:
        self.function(function)
        for gone in _callbacks(function):
            at_exit[:] = [each for each in at_exit if not _is_same(each, gone)]


def _is_same(callback: Callback, other: Callback) -> bool:
    pairs = zip(callback.arguments, other.arguments, strict=False)
    return callback.function is other.function and all(one is two for one, two in pairs)


class _RegisterAtFork(StandIn):
    def __call__(self, **keywords: Any) -> None:
        self.function(**keywords)
        _at_fork.extend(_callbacks(keywords.get("after_in_child"))[: _MOST - len(_at_fork)])
