"""The one event loop of a lineage, which each fork makes its own.

Locks, queues and clients remember their loop, so the object stays the same in every generation.
Only what it has of the kernel's is made anew: its epoll, and the descriptors that wake it.
"""

import asyncio
import gc
import os
import select
import selectors
import signal
import socket
import sys
from asyncio import AbstractEventLoop
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from importlib import import_module
from inspect import isasyncgen
from typing import Any
from weakref import WeakSet

from refork.errors import ReforkError

# In libuv's public `uv_loop_t`, on 64 bits.
_ACTIVE_REQUESTS_AT = 32

# That of an ASGI app.
serving: AbstractEventLoop | None = None


def get(may_use_uvloop: bool) -> AbstractEventLoop:
    """One that the app has asked for while it loaded, or else a new one."""
    local = getattr(getattr(asyncio.events, "_event_loop_policy", None), "_local", None)
    loop: AbstractEventLoop | None = getattr(local, "_loop", None)
    if not loop or loop.is_closed() or loop.is_running() or not _can_renew(loop):
        use_uvloop = may_use_uvloop and _libuv()
        loop = sys.modules["uvloop"].new_event_loop() if use_uvloop else asyncio.SelectorEventLoop()
        asyncio.set_event_loop(loop)
    return loop


def is_uvloop(loop: AbstractEventLoop) -> bool:
    return isinstance(loop, getattr(sys.modules.get("uvloop"), "Loop", ()))


def renew(loop: Any) -> None:
    """In a new process. Until then, a change to what the loop watches would reach the parent's."""
    asyncio.set_event_loop(loop)
    renew_descriptors(loop)


def renew_descriptors(loop: Any) -> None:
    if is_uvloop(loop):
        if failure := _libuv().uv_loop_fork(_pointer(loop)):
            raise ReforkError(f"cannot renew the event loop: {os.strerror(-failure)}")
        return
    for shared, own in zip((loop._ssock, loop._csock), socket.socketpair(), strict=True):
        with own:
            own.setblocking(False)
            os.dup2(own.fileno(), shared.fileno(), inheritable=False)
    masks = {selectors.EVENT_READ: select.EPOLLIN, selectors.EVENT_WRITE: select.EPOLLOUT}
    with select.epoll() as events:
        for key in loop._selector.get_map().values():
            with suppress(OSError):  # Closed by an app that has not told the loop.
                events.register(key.fd, sum(masks[each] for each in masks if key.events & each))
        os.dup2(events.fileno(), loop._selector.fileno(), inheritable=False)


@contextmanager
def woken_by_signals(loop: Any) -> Iterator[None]:
    """While it runs. uvloop sees to that by itself."""
    before = signal.set_wakeup_fd(-1 if is_uvloop(loop) else loop._csock.fileno())
    try:
        yield
    finally:
        signal.set_wakeup_fd(before, warn_on_full_buffer=False)


def timers(loop: Any) -> list[Any]:
    """Those that are still to fire."""
    if not is_uvloop(loop):
        return [timer for timer in loop._scheduled if not timer.cancelled()]
    held = (each for part in gc.get_referents(loop) if type(part) is set for each in part)
    return [each for each in held if type(each).__name__ == "TimerHandle"]


def take_generators(loop: Any) -> list[object]:
    """The async generators that it would close when it shuts down. Now it will not."""
    parts = gc.get_referents(loop) if is_uvloop(loop) else [loop._asyncgens]
    taken: list[object] = []
    for generators in (part for part in parts if type(part) is WeakSet):
        taken += filter(isasyncgen, generators)
        generators.difference_update(taken)
    return taken


def has_native_work(loop: AbstractEventLoop) -> bool:
    """Whether libuv's threads may be looking a name up."""
    ctypes = sys.modules["ctypes"]
    return bool(ctypes.c_uint.from_address(_pointer(loop).value + _ACTIVE_REQUESTS_AT).value)


def _can_renew(loop: Any) -> bool:
    if is_uvloop(loop):
        return bool(_libuv())
    return isinstance(getattr(loop, "_selector", None), selectors.EpollSelector)


@cache
def _libuv() -> Any:
    """uvloop's copy, if that is installed and shows all that a fork needs."""
    try:
        uvloop, ctypes = import_module("uvloop"), import_module("ctypes")
        libuv = ctypes.PyDLL(uvloop.loop.__file__)
        _ = libuv.uv_loop_fork, uvloop.loop.libuv_get_loop_t_ptr
    except (AttributeError, ImportError, OSError):
        return None
    trial = uvloop.new_event_loop()
    try:
        return libuv if [trial.call_later(60, int)] == timers(trial) else None
    finally:
        trial.close()


def _pointer(loop: AbstractEventLoop) -> Any:
    ctypes = sys.modules["ctypes"]
    capsule = sys.modules["uvloop"].loop.libuv_get_loop_t_ptr(loop)
    prototype = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    return ctypes.c_void_p(prototype(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, None))
