"""Stands in for one of Python's functions, to learn where the app calls it."""

import sys
from collections.abc import Callable
from functools import update_wrapper
from types import FrameType
from typing import Any


class StandIn:
    """Like a built-in function, it never becomes a method, and is pickled by its name."""

    def __init__(self, module: Any, name: str) -> None:
        function = getattr(module, name)
        update_wrapper(self, function)  # type: ignore[arg-type]
        self.function = function
        self.__module__ = getattr(module, "__name__", "random")
        self._name = name
        setattr(module, name, self)

    def __reduce__(self) -> str:
        return self._name


class Watched(StandIn):
    """Gives `note` each result, and the caller's frame."""

    def __init__(self, module: Any, name: str, note: Callable[[Any, FrameType], None]) -> None:
        super().__init__(module, name)
        self._note = note

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        result = self.function(*arguments, **keywords)
        try:  # noqa: SIM105 (`suppress` would double the cost)
            self._note(result, sys._getframe(1))
        except Exception:
            pass
        return result
