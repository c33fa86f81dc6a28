"""Reseeds the generators that were given no seed or the time, which every fork would repeat."""

import sys
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from time import time
from typing import Any
from weakref import WeakValueDictionary

from refork import instances
from refork.errors import ReforkError
from refork.imports import when_imported

_JUST_NOW = 2  # Seconds.
_TWISTER_WORDS = 624
_DRAWS_AT_ONCE, _MOST_DRAWS = 1 << 14, 1 << 26
_UNKNOWN_STATE = (
    "a request has made a NumPy RandomState with no seed, and may have given it a saved state: "
    "make it with any seed to keep that state, or use default_rng()"
)
# Instances of `random.Random`, by id.
_unseeded: WeakValueDictionary[int, Any] = WeakValueDictionary()
# NumPy's take no weak references, so each mold adds the new ones and drops the unused. By id.
_bit_generators: dict[int, Any] = {}
_random_states: dict[int, Any] = {}


class _FreshEntropy(int):
    """What NumPy draws from the system when it is given no seed."""

    def __reduce__(self) -> tuple[type[int], tuple[int]]:
        return int, (int(self),)


def watch() -> None:
    when_imported("random", _watch_random)
    when_imported("numpy.random", _watch_numpy)


def find_numpys(objects: Callable[[], list[object]], *, is_promoted: bool) -> None:
    _drop_unused(_random_states)
    _drop_unused(_bit_generators)
    numpy: Any = sys.modules.get("numpy.random")
    if not hasattr(numpy, "BitGenerator"):
        return
    kinds = (numpy.BitGenerator, numpy.RandomState)
    for each in instances.select(objects(), lambda cls: issubclass(cls, kinds)):
        if type(each) is numpy.RandomState:
            _random_states[id(each)] = each
        elif isinstance(each, numpy.BitGenerator) and _is_unseeded(each):
            if id(each) in _bit_generators or _follows_from_its_seed(each, numpy):
                _bit_generators[id(each)] = each
            elif is_promoted:
                raise ReforkError(_UNKNOWN_STATE)


def reseed() -> None:
    for name in ("random", "numpy.random"):
        if seed := getattr(sys.modules.get(name), "seed", None):
            seed()
    for generator in list(_unseeded.values()):
        sys.modules["random"].Random.seed(generator)
    if _bit_generators:
        _reseed_numpys()
    _reseed_sqlite()


def _is_from_clock(seed: object) -> bool:
    """In seconds, or in thousandths, millionths or billionths of one."""
    if (type(seed) is not int and type(seed) is not float) or not 0 < seed < 1 << 64:
        return False
    return any(abs(seed / 1000**power - time()) < _JUST_NOW for power in range(4))


def _reseed_sqlite() -> None:
    """SQLite notices a fork only when it opens a file."""
    if sqlite := sys.modules.get("_sqlite3"):
        with suppress(sqlite.Error):
            sqlite.connect("file:/dev/null?mode=ro", uri=True).close()


def _drop_unused(known: dict[int, Any]) -> None:
    known[0] = object()
    counts = dict(zip(known, map(sys.getrefcount, known.values()), strict=True))
    for key, count in counts.items():
        if count <= counts[0]:
            del known[key]


def _watch_random(random: Any) -> None:
    if not hasattr(random, "Random"):  # The app's own module of that name.
        return
    unwatched_seed, unwatched_setstate = random.Random.seed, random.Random.setstate

    @wraps(unwatched_seed)
    def seed(self: object, a: object = None, version: int = 2) -> None:
        unwatched_seed(self, a, version)
        if a is None or _is_from_clock(a):
            _unseeded[id(self)] = self
        else:
            _unseeded.pop(id(self), None)

    @wraps(unwatched_setstate)
    def setstate(self: object, state: object) -> None:
        unwatched_setstate(self, state)
        _unseeded.pop(id(self), None)

    random.Random.seed, random.Random.setstate = seed, setstate


def _watch_numpy(numpy: Any) -> None:
    if draw := getattr(getattr(numpy, "bit_generator", None), "randbits", None):
        numpy.bit_generator.randbits = lambda bits: _FreshEntropy(draw(bits))


def _is_unseeded(generator: Any) -> bool:
    sequence = generator._seed_seq
    is_numpys = type(generator).__module__.startswith("numpy.")
    if not is_numpys or type(getattr(sequence, "entropy", None)) is not _FreshEntropy:
        return False
    # PCG's increment never changes, unless the app has put in a saved state.
    now, at_first = generator.state["state"], type(generator)(sequence).state["state"]
    return bool(now.get("inc") == at_first.get("inc"))


def _follows_from_its_seed(generator: Any, numpy: Any) -> bool:
    """Only a search of its stream shows whether the app has put a saved state in a Twister."""
    if type(generator) is not numpy.MT19937 or generator is numpy.mtrand._rand._bit_generator:
        return True
    copy, stream = numpy.MT19937(0), numpy.MT19937(generator._seed_seq)
    copy.state = generator.state
    # Its first words need not be of the stream.
    wanted = copy.random_raw(_TWISTER_WORDS + 3)[-3:].tobytes()
    words = b""
    for _ in range(_MOST_DRAWS // _DRAWS_AT_ONCE):
        words = words[-len(wanted) :] + stream.random_raw(_DRAWS_AT_ONCE).tobytes()
        if wanted in words:
            return True
    return False


def _reseed_numpys() -> None:
    generators = {key: each for key, each in _bit_generators.items() if _is_unseeded(each)}
    for generator in generators.values():
        # In place, so that the generators that it spawns from now on differ too.
        sequence = generator._seed_seq
        sequence.__init__(pool_size=sequence.pool_size)
        generator.state = type(generator)(sequence).state
    for legacy in _random_states.values():
        if id(legacy._bit_generator) in generators:
            # It makes normal deviates in pairs, and may have one in hand.
            legacy.set_state({**legacy.get_state(legacy=False), "has_gauss": 0})
