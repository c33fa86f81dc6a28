"""Which threads their libraries start again in a fork, and which have work in hand."""

import re
import sys
import threading
from collections.abc import Iterator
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
        if _has_work(thread, queues):
            yield {"kind": "work", "id": thread.native_id}


def _absences(threads: list[Thread]) -> Iterator[Fact]:
    started = origins.thread_places | {origins.of_thread(thread).place for thread in threads}
    for place, checks in list(_awaited.items()):
        if place in started:
            del _awaited[place]
        elif all(check.asked > check.asked_before_fork + 1 for check in checks):
            del _awaited[place]
            yield {"kind": "absence", "id": place}


def _has_work(thread: Thread, queues: list[Variable]) -> bool:
    """It waits on a queue for its work, and is not waiting now."""
    frames = callers.outwards(sys._current_frames().get(thread.ident or 0))
    spots = [Spot(frame.f_code.co_filename, frame.f_lineno or 0) for frame in frames]
    waits = [
        wait
        for queue in queues
        for task in callbacks.of_thread(thread)
        if task.has(wait := rf"\b{queue.word}\.get\((?!False|block=False)", queue)
    ]
    return bool(waits) and not any(re.search("|".join(waits), source.text_at(it)) for it in spots)
