"""Counts the places that ask for the pid, for entropy, or whether a thread is alive.

A place that two requests reach makes a token or a check. One that only one has reached may have
made an identity.
"""

import os
import sys
from collections.abc import Iterator
from functools import partial, wraps
from threading import Thread
from types import FrameType
from typing import Any

from refork import origins
from refork.imports import when_imported
from refork.state import owners, source
from refork.state.owners import Owner
from refork.state.source import Spot
from refork.state.variables import Fact
from refork.watched import Watched

PID, ENTROPY, EXIT_HANDLER = "the pid", "entropy", "an exit handler"
_DRAW, _LIFE = "a random number", "a thread's life"
_MOST_PLACES = 4096
# Draws from `random` that a worker watches, so that a loop of them is not slowed for long.
_MOST_DRAWS = 2000
_LONGEST_VALUE = 256


class Place:
    __slots__ = (
        "asked",
        "asked_before_fork",
        "first",
        "is_told",
        "name",
        "recurs",
        "spot",
        "subject",
    )

    def __init__(self, subject: str, spots: tuple[Any, ...]) -> None:
        self.subject = subject
        self.spot = Spot(*spots[:2])
        self.name = str(self.spot)
        if len(spots) > 2:
            self.name = f"{spots[2]}:{spots[3]} through {os.path.basename(self.name)}"
        self.asked = self.asked_before_fork = 0
        self.recurs = self.is_told = False
        self.first: _First | None = None


class _First:
    """The only request of this worker's that has reached a place."""

    def __init__(self, request: int, value: object, frame: FrameType, owner: Owner) -> None:
        self.request = request
        self.value = value[:_LONGEST_VALUE] if type(value) is bytes else value
        self.origin = origins.origin_at(frame)
        self.trail = origins.trail_at(frame)
        self.is_evaluated = owner is Owner.EVALUATED


_places: dict[tuple[Any, ...], Place] = {}
_draws = 0


def watch() -> None:
    Watched(os, "getpid", partial(note, PID))
    for name in ("urandom", "getrandom"):
        if hasattr(os, name):
            Watched(os, name, partial(note, ENTROPY))
    when_imported("random", _watch_random)
    when_imported("uuid", _watch_uuid)
    unwatched = Thread.is_alive

    @wraps(unwatched)
    def is_alive(self: Thread) -> bool:
        note(_LIFE, None, sys._getframe(1))
        return unwatched(self)

    Thread.is_alive = is_alive  # type: ignore[method-assign]


def _watch_uuid(uuid: Any) -> None:
    if hasattr(uuid, "uuid1"):
        Watched(uuid, "uuid1", lambda made, frame: note(ENTROPY, made.bytes, frame))


def _watch_random(random: Any) -> None:
    if hasattr(random, "_inst"):
        random._urandom = os.urandom
        Watched(random, "getrandbits", partial(note, _DRAW))
        _watch_draws()


def _watch_draws() -> None:
    """The module's other functions are methods of one instance, and call these two."""
    global _draws  # noqa: PLW0603
    _draws = 0
    shared = getattr(sys.modules.get("random"), "_inst", None)
    for name in ("random", "getrandbits"):
        if shared and name not in vars(shared):
            Watched(shared, name, partial(_note_draw, vars(shared), name))


def _note_draw(shared: dict[str, Any], name: str, value: object, frame: FrameType) -> None:
    global _draws  # noqa: PLW0603
    _draws += 1
    if _draws > _MOST_DRAWS:
        shared.pop(name, None)
    note(_DRAW, value, frame)


def forget_parents() -> None:
    for place in list(_places.values()):
        place.first = None
        place.asked_before_fork = place.asked
    _watch_draws()


def _owner(frame: FrameType) -> Owner:
    return owners.of(frame.f_code.co_filename, frame.f_globals.get("__name__"))


def note(subject: str, value: object, frame: FrameType) -> None:
    while (owner := _owner(frame)) is Owner.PLUMBING and frame.f_back:
        frame = frame.f_back
    if owner is Owner.RUNTIME or (subject is _DRAW and owner is not Owner.APP):
        return
    spots: tuple[Any, ...] = (frame.f_code.co_filename, frame.f_lineno)
    # One helper may make both tokens and identities.
    if subject in (ENTROPY, _DRAW) and (caller := _apps_caller(frame, owner)):
        spots += (caller.f_code.co_filename, caller.f_lineno)
    elif owner is Owner.VOUCHED:
        return
    if not (place := _places.get((subject, spots))):
        if len(_places) >= _MOST_PLACES:
            return
        place = _places[subject, spots] = Place(subject, spots)
    place.asked += 1
    if place.recurs or subject is _LIFE or not (request := origins.request()):
        return
    if not place.first:
        place.first = _First(request[0], value, frame, owner)
    elif place.first.request != request[0]:
        place.recurs, place.first = True, None


def _apps_caller(frame: FrameType, owner: Owner) -> FrameType | None:
    caller = frame.f_back
    while owner is not Owner.APP and caller and caller.f_globals is frame.f_globals:
        caller = caller.f_back
    return caller if caller and _owner(caller) is Owner.APP else None


def checks_in(path: str) -> list[Place]:
    places = list(_places.values())
    return [
        it for it in places if it.spot.path == path and it.subject in (PID, _LIFE) and it.asked > 1
    ]


def keeps_asking(path: str) -> bool:
    return bool(checks_in(path))


def checks_before(trail: origins.Trail) -> list[Place]:
    """Those that led to this call, and will lead to it again in a fork."""
    for path, line in trail:
        if (checks := checks_in(path)) and source.follows_fork_check(Spot(path, line)):
            return checks
    return []


def recurring() -> Iterator[Fact]:
    for place in list(_places.values()):
        if place.recurs and not place.is_told:
            place.is_told = True
            yield {"kind": "identity", "id": place.name, "signs": "recurs"}


def lone_places() -> Iterator[tuple[Place, _First]]:
    for place in list(_places.values()):
        if not (first := place.first) or checks_before(first.trail):
            continue
        is_dropped = place.subject is PID and source.drops_pid(place.spot)
        if not is_dropped and not source.is_probe(place.spot):
            yield place, first
