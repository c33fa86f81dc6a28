"""Which threads their libraries start again in a fork, and which have work in hand."""

import re
import sys
import threading
from collections.abc import Callable, Iterator
from threading import Thread

from refork import callers, origins
from refork.state import asks, callbacks, source
from refork.state.source import Spot
from refork.state.variables import Fact, Variable, queue_size

# By the place of each thread that a fork should get back: the checks that lead to it.
_awaited: dict[str, list[asks.Place]] = {}
_MOST_AWAITED = 64


def threads() -> list[Thread]:
    """Those that the app and its libraries have started."""
    others = [handler.thread for handler in origins.handlers] + [threading.main_thread()]
    return [thread for thread in threading.enumerate() if thread not in others]


def facts(found: list[Variable], threads: list[Thread], *, promoting: bool) -> Iterator[Fact]:
    yield from _absences(threads)
    queues = [each for each in found if threads and queue_size(each.value) is not None]
    for thread in threads:
        if checks := asks.checks_before(origins.trail_of(thread)):
            yield {"kind": "revival", "id": thread.native_id}
            place = origins.of_thread(thread).place
            if promoting and place and len(_awaited) < _MOST_AWAITED:
                _awaited[place] = checks
        if _has_work(thread, _queues_of(thread, queues)):
            yield {"kind": "work", "id": thread.native_id}


def _absences(threads: list[Thread]) -> Iterator[Fact]:
    started = origins.thread_places | {origins.of_thread(thread).place for thread in threads}
    for place, checks in list(_awaited.items()):
        if place in started:
            del _awaited[place]
        elif all(check.asked > check.asked_before_fork + 1 for check in checks):
            del _awaited[place]
            yield {"kind": "absence", "id": place}


def watch_work(found: list[Variable], threads: list[Thread]) -> Callable[[Thread], bool]:
    """For an exit: a test of whether one of these threads has work in hand or in its queue."""
    queues = [each for each in found if queue_size(each.value) is not None]
    own = {thread: _queues_of(thread, queues) for thread in threads}

    def has_work(thread: Thread) -> bool:
        its = own.get(thread, [])
        return any(queue_size(queue.value) for queue in its) or _has_work(thread, its)

    return has_work


def _wait_for(queue: Variable) -> str:
    return rf"\b{queue.word}\.get\((?!False|block=False)"


def _queues_of(thread: Thread, queues: list[Variable]) -> list[Variable]:
    """Those on which it waits for its work."""
    tasks = callbacks.of_thread(thread)
    return [queue for queue in queues if any(task.has(_wait_for(queue), queue) for task in tasks)]


def _has_work(thread: Thread, own_queues: list[Variable]) -> bool:
    frames = callers.outwards(sys._current_frames().get(thread.ident or 0))
    spots = [Spot(frame.f_code.co_filename, frame.f_lineno or 0) for frame in frames]
    waits = "|".join(map(_wait_for, own_queues))
    return bool(waits) and not any(re.search(waits, source.text_at(it)) for it in spots)
