"""Reads a task or a timer from outside: what it awaits, and which request it serves."""

import asyncio
import dis
import gc
from collections.abc import Iterator
from contextvars import Context, ContextVar
from inspect import isasyncgen, iscoroutine
from types import FrameType
from typing import Any, TypeVar

from refork import callers, origins

_Value = TypeVar("_Value")
_RETURNS = ("RETURN_VALUE", "RETURN_CONST")


def frames(task: asyncio.Task[Any]) -> list[FrameType]:
    """From its coroutine inwards."""
    return list(_frames(task.get_coro()))


def calls(task: asyncio.Task[Any]) -> tuple[str, ...]:
    return tuple(f"{callers.module_of(frame)}.{frame.f_code.co_name}" for frame in frames(task))


def request_of(holder: object) -> tuple[int, str, bytes] | None:
    return value_in(holder, origins.REQUEST)


def value_in(holder: object, variable: ContextVar[_Value]) -> _Value | None:
    """Of a task or a timer, which show their context only in newer Pythons."""
    parts = [*gc.get_referents(holder), getattr(holder, "_context", None)]
    return next((part.get(variable) for part in parts if type(part) is Context), None)


def callback_of(timer: object) -> Any:
    return next(
        (part for part in gc.get_referents(timer) if callable(part) and not isinstance(part, type)),
        None,
    )


def is_endless(task: asyncio.Task[Any]) -> bool:
    """Whether its coroutine has no way to return, as with `while True`."""
    own = frames(task)[:1]
    return any(
        not any(step.opname in _RETURNS for step in dis.get_instructions(each.f_code))
        for each in own
    )


def _frames(awaited: Any) -> Iterator[FrameType]:
    while awaited is not None:
        for frame, inner in (
            ("cr_frame", "cr_await"),
            ("ag_frame", "ag_await"),
            ("gi_frame", "gi_yieldfrom"),
        ):
            if found := getattr(awaited, frame, None):
                yield found
                awaited = getattr(awaited, inner, None)
                break
        else:
            # A step of an async generator hides what it runs.
            hidden = [] if iscoroutine(awaited) else gc.get_referents(awaited)
            awaited = next((each for each in hidden if isasyncgen(each) or iscoroutine(each)), None)
