"""Reads from a coroutine's source whether the line at which it waits lies between two rounds.

    while True:
        job = claim()
        await asyncio.sleep(2)  # In the middle of a round: the task holds `job`.
        finish(job)
        await asyncio.sleep(1)  # Between two rounds.

Both wait for a timer, so only their place tells them apart. What cannot be read is not idle.
"""

import ast
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from types import CodeType, FrameType
from typing import NamedTuple

_ABOUT_STOPPING = re.compile("stop|shut|exit|quit|cancel|closed|closing|running", re.IGNORECASE)
# Calls that neither take work nor do any.
_QUIET = {"is_set", "debug", "info", "print", "time", "monotonic", "len", "min", "max"}
_TIME_LIMITS = {"suppress", "timeout", "timeout_at", "move_on_after", "fail_after"}
_FILLING = {"append", "appendleft", "extend", "add", "update", "setdefault"}
_LOOPS = (ast.While, ast.For, ast.AsyncFor)
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


class Place(NamedTuple):
    """Of a wait, within the innermost round around it or else within its whole function."""

    is_first: bool = False
    is_last: bool = False
    is_in_round: bool = False
    # The locals that one round hands to the next.
    handed_on: frozenset[str] = frozenset()
    # It awaits a future that nobody else can have, and so waits to be cancelled.
    is_for_ever: bool = False
    # It does nothing but wait for a sign to stop.
    is_for_shutdown: bool = False


def is_between_rounds(frames: Sequence[FrameType], *, is_timed: bool, may_hold: bool) -> bool:
    """`frames` go inwards. A task without rounds is idle if nothing follows its wait."""
    is_first = is_last = True
    for depth, frame in enumerate(reversed(frames)):
        place = place_of(frame.f_code, frame.f_lineno, is_timed, depth == 0)
        if place.is_for_shutdown:
            return True
        is_first, is_last = is_first and place.is_first, is_last and place.is_last
        if place.is_in_round:
            values = (frame.f_locals.get(name) for name in place.handed_on)
            return (is_first or is_last) and (may_hold or not any(map(_may_be_work, values)))
    return is_last


@lru_cache(maxsize=1024)
def place_of(code: CodeType, line: int, is_timed: bool, is_innermost: bool) -> Place:
    path = _path_to(code, line)
    if not path:
        return Place()
    wait = path[-1][1][path[-1][2]]
    awaited = [node.value for node in _header(wait) if isinstance(node, ast.Await)]
    is_plain = isinstance(getattr(wait, "value", None), ast.Await)
    calls = [node for node in _header(wait) if isinstance(node, ast.Call)]
    # In `await handle(claim())`, the work is taken before the wait begins.
    is_first = is_innermost or len(calls) <= 1
    is_last = is_plain or isinstance(wait, ast.AsyncWith)
    is_for_ever = any(_name_of(each) in ("Future", "create_future") for each in awaited)
    if is_plain and _name_of(awaited[0]) == "wait" and _is_about_stopping(awaited[0]):
        return Place(is_for_shutdown=True)
    if isinstance(wait, ast.While | ast.AsyncFor):
        return Place(is_first, False, _has_rounds(wait, is_timed, is_last=True), _handed_on(wait))

    has_jumped = isinstance(wait, ast.Return)
    for depth, (owner, block, index) in reversed(list(enumerate(path))):
        is_first = is_first and all(map(_is_quiet, block[:index]))
        if not has_jumped:
            rest = block[index + 1 :]
            is_last = is_last and _ends_quietly(rest)
            has_jumped = any(isinstance(each, ast.Continue | ast.Return) for each in rest)
        if isinstance(owner, _LOOPS):
            is_loop_last = all(_ends_quietly(part[at + 1 :]) for _, part, at in path[:depth])
            if not _has_rounds(owner, is_timed, is_last=is_loop_last):
                return Place()
            if any(isinstance(node, ast.Yield) for node in ast.walk(owner)):
                return Place(is_first or is_last)  # The work is done where it is iterated.
            is_watch = all(each is wait or _is_quiet(each) for each in owner.body)
            is_watch = is_watch and _name_of(awaited[0] if awaited else wait) == "sleep"
            is_watch = is_watch and _is_about_stopping(owner)
            return Place(is_first, is_last, True, _handed_on(owner), is_for_ever, is_watch)
        is_around_round = any(isinstance(each, _LOOPS) for each, _, _ in path)
        if isinstance(owner, ast.With | ast.AsyncWith):
            is_limit = all(_name_of(item.context_expr) in _TIME_LIMITS for item in owner.items)
            is_first, is_last = is_first and is_limit, is_last and (is_limit or not is_around_round)
        elif isinstance(owner, ast.Try):
            is_first = is_first and block is owner.body
            following = [*(owner.orelse if block is owner.body else ())]
            # Without a loop, the wait ends by being cancelled, which runs the `finally`.
            is_last = is_last and _ends_quietly(following + owner.finalbody * is_around_round)
        elif isinstance(owner, ast.If):
            is_first = is_first and _is_quiet(owner.test)
        elif not isinstance(owner, (*_FUNCTIONS, ast.Module)):
            is_first = False
    return Place(is_first, is_last, is_for_ever=is_for_ever)


def _path_to(code: CodeType, line: int) -> list[tuple[ast.AST, list[ast.stmt], int]]:
    """From the function inwards: each statement's owner, its block, and its index there."""
    try:
        tree = ast.parse(Path(code.co_filename).read_bytes())
    except (OSError, SyntaxError, ValueError):
        return []
    owner: ast.AST | None = tree if code.co_name == "<module>" else None
    for node in ast.walk(tree):
        if isinstance(node, _FUNCTIONS) and node.name == code.co_name:
            first_line = min(each.lineno for each in (node, *node.decorator_list))
            owner = node if first_line == code.co_firstlineno else owner
    path = []
    while owner:
        inner = [
            (owner, block, index)
            for block in _blocks(owner)
            for index, each in enumerate(block)
            if each.lineno <= line <= (each.end_lineno or 0) and _awaits(each)
        ]
        if len(inner) > 1:
            return []
        path += inner
        owner = inner[0][1][inner[0][2]] if inner else None
    return path


def _blocks(node: ast.AST) -> Iterator[list[ast.stmt]]:
    for name in ("body", "orelse", "finalbody"):
        yield getattr(node, name, [])
    for part in (*getattr(node, "handlers", ()), *getattr(node, "cases", ())):
        yield part.body


def _header(statement: ast.stmt) -> Iterator[ast.AST]:
    """Its expressions, without the statements that it holds."""
    for part in ast.iter_child_nodes(statement):
        if isinstance(part, ast.expr | ast.withitem):
            yield from ast.walk(part)


def _awaits(node: ast.AST) -> bool:
    return any(
        isinstance(each, ast.Await | ast.AsyncWith | ast.AsyncFor) for each in ast.walk(node)
    )


def _name_of(node: ast.AST) -> str:
    """Of a variable, an attribute, or what a call calls."""
    named = node.func if isinstance(node, ast.Call) else node
    return str(getattr(named, "attr", None) or getattr(named, "id", ""))


def _is_about_stopping(node: ast.AST) -> bool:
    return any(_ABOUT_STOPPING.search(_name_of(each)) for each in ast.walk(node))


def _is_quiet(node: ast.AST) -> bool:
    calls = (each for each in ast.walk(node) if isinstance(each, ast.Call))
    return not _awaits(node) and all(_name_of(call) in _QUIET for call in calls)


def _ends_quietly(statements: Iterable[ast.stmt]) -> bool:
    for statement in statements:
        if not _is_quiet(statement):
            return False
        for node in ast.walk(statement):
            is_stored_to = isinstance(getattr(node, "ctx", None), ast.Store)
            if isinstance(node, ast.Yield) or (is_stored_to and not isinstance(node, ast.Name)):
                return False
    return True


def _has_rounds(loop: ast.stmt, is_timed: bool, *, is_last: bool) -> bool:
    """A loop that ends for any other reason than a shutdown may be polling for one job's sake."""
    # One that others wake may also be told to end by them, as with a sentinel in its queue.
    may_be_told = is_last and not is_timed
    if isinstance(loop, ast.While):
        goes_on = isinstance(loop.test, ast.Constant) or _is_about_stopping(loop.test)
        return goes_on and (may_be_told or not _leaves(loop.body))
    return isinstance(loop, ast.AsyncFor) and (may_be_told or not _leaves(loop.body))


def _leaves(block: list[ast.stmt], ways: tuple[type, ...] = (ast.Break, ast.Return)) -> bool:
    for statement in block:
        if isinstance(statement, ways):
            return True
        inner = list(_blocks(statement))
        if isinstance(statement, ast.If) and _is_about_stopping(statement.test):
            inner = [statement.orelse]
        elif isinstance(statement, ast.Try):
            is_for_stop = _is_about_stopping(statement.body[0])
            inner = [] if is_for_stop else [statement.body, statement.orelse]
        elif isinstance(statement, _FUNCTIONS):
            inner = []
        inner_ways = (ast.Return,) if isinstance(statement, _LOOPS) else ways
        if any(_leaves(each, inner_ways) for each in inner):
            return True
    return False


def _handed_on(loop: ast.AST) -> frozenset[str]:
    """The names that a round sets or fills, and that the next one reads before it sets them."""
    read_first: dict[str, bool] = {}
    changed: set[str] = set()

    def visit(node: ast.AST) -> None:
        if isinstance(node, ast.AugAssign) and isinstance(node.value, ast.Constant):
            return  # A counter.
        if isinstance(node, ast.Name):
            read_first.setdefault(node.id, isinstance(node.ctx, ast.Load))
            if isinstance(node.ctx, ast.Store):
                changed.add(node.id)
        if isinstance(node, ast.AugAssign):
            read_first.setdefault(_name_of(node.target), True)
        is_filled = isinstance(node, ast.Attribute) and node.attr in _FILLING
        if is_filled or (isinstance(node, ast.Subscript) and isinstance(node.ctx, ast.Store)):
            changed.add(getattr(getattr(node, "value", None), "id", ""))
        # In the order in which they run.
        early = [*getattr(node, "generators", ()), getattr(node, "value", None)]
        for part in sorted(ast.iter_child_nodes(node), key=lambda part: part not in early):
            visit(part)

    visit(loop)
    return frozenset(name for name in changed if read_first.get(name))


def _may_be_work(value: object) -> bool:
    if isinstance(value, list | dict | set | deque):
        return bool(value)
    return not isinstance(value, bool | float | None)
