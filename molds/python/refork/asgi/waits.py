"""What a task or a timer waits for, and whether it holds any work meanwhile."""

import asyncio
import gc
from collections import OrderedDict
from contextlib import suppress
from types import BuiltinMethodType, FrameType, FunctionType
from typing import Any

from refork import callers
from refork.asgi import chains, rounds

_PLUMBING = ("asyncio", "anyio")
_TAKING_A_JOB = {"asyncio.queues.get", "anyio.streams.memory.receive"}
_AWAITING_A_SIGN = "asyncio.locks.wait"
_SLEEPING = "asyncio.tasks.sleep"
# Those that wait for other tasks, each of which is judged by itself.
_JOINING = ("wait_for", "_wait", "__aexit__", "_aexit")
_IN_THE_WAY = ("acquire", "acquire_on_behalf_of", "put", "send")
_FORGETTING = {"pop", "discard", "clear", "get", "__delitem__"}
_CACHES = (dict, set, OrderedDict)
_KEYS = (str, bytes, int, float, bool, tuple, frozenset, type(None))


def is_idle(task: Any, *, may_hold: bool = False) -> bool:
    """It waits for its next round and, unless it `may_hold` something for that, holds no work."""
    waiter = getattr(task, "_fut_waiter", None)
    if not waiter or waiter.done():
        return False
    frames = chains.frames(task)
    own = [frame for frame in frames if not _is_plumbing(frame)]
    calls = chains.calls(task)[frames.index(own[-1]) + 1 if own else 0 :]
    names = [call.rpartition(".")[2] for call in calls]
    if any(name in _IN_THE_WAY for name in names):
        return False
    if calls:
        is_known = calls[-1] in (*_TAKING_A_JOB, _AWAITING_A_SIGN, _SLEEPING)
        is_known = is_known or names[-1] in _JOINING
    else:
        is_known = isinstance(waiter, asyncio.Task) or hasattr(waiter, "_children")
        is_known = is_known or bool(own and _place_of(own[-1]).is_for_ever)
    if not (is_known and own):
        return is_known
    return rounds.is_between_rounds(own, is_timed=_SLEEPING in calls, may_hold=may_hold)


def awaits_job(task: Any) -> bool:
    return bool(_TAKING_A_JOB.intersection(chains.calls(task))) and is_idle(task)


def awaits_sign(task: Any) -> bool:
    return chains.calls(task)[-1:] == (_AWAITING_A_SIGN,)


def awaits_shutdown(task: Any) -> bool:
    """With no argument and no closure, it knows nothing of the request that started it."""
    own = [frame for frame in chains.frames(task) if not _is_plumbing(frame)]
    if len(own) != 1:
        return False
    code = own[0].f_code
    is_given_nothing = not (code.co_argcount or code.co_kwonlyargcount or code.co_freevars)
    return is_given_nothing and _place_of(own[0]).is_for_shutdown and is_idle(task)


def only_forgets(timer: object) -> bool:
    """Its callback can do nothing but take an entry out of a cache, as each fork then should."""
    callback = chains.callback_of(timer)
    owner = getattr(callback, "__self__", None)
    if isinstance(callback, BuiltinMethodType) or type(owner) in _CACHES:
        return type(owner) in _CACHES and callback.__name__ in _FORGETTING
    function = getattr(callback, "__func__", callback)
    if type(function) is not FunctionType:
        return False
    reached = [each for part in gc.get_referents(timer) if type(part) is tuple for each in part]
    reached += [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    with suppress(KeyError, TypeError, ValueError):
        reached += [cell.cell_contents for cell in function.__closure__ or ()]
        for name in set(function.__code__.co_names) - _FORGETTING:
            is_attribute = owner is not None and name in vars(owner)
            reached.append((vars(owner) if is_attribute else function.__globals__)[name])
        has_inner_code = any(hasattr(each, "co_code") for each in function.__code__.co_consts)
        return not has_inner_code and all(type(each) in _CACHES + _KEYS for each in reached)
    return False


def _is_plumbing(frame: FrameType) -> bool:
    return callers.module_of(frame).partition(".")[0] in _PLUMBING


def _place_of(frame: FrameType) -> rounds.Place:
    return rounds.place_of(frame.f_code, frame.f_lineno, True, True)
