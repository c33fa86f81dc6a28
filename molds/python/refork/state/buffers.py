"""The variables that have changed since the boot, and the evidence that something drains them."""

import io
import sys
from collections import deque
from collections.abc import Iterator
from itertools import islice
from threading import Thread
from typing import Any, NamedTuple

from refork import origins
from refork.state import callbacks, source
from refork.state.variables import Fact, Variable, is_a, queue_size, sequence_size

_MOST_TOLD = 256
_MOST_REMEMBERED = 4096
_MOST_SUMMED = 64
_CLOSERS = ("close", "aclose", "disconnect", "shutdown", "dispose", "cancel")


class _Evidence(NamedTuple):
    words: str | None = None
    line: str | None = None
    sign: str | None = None


class _Sighting(NamedTuple):
    address: int
    size: int
    # Each may have borrowed an entry from a pool, or lent one to a list of those that are running.
    requests: int


# Names and sizes. The entries of a dict may share one name.
_at_boot: set[tuple[str, int | None]] = set()
_last: dict[str, _Sighting] = {}
# By the variable's name, and by how many exit handlers and threads there were.
_read: dict[tuple[str, int, int], _Evidence] = {}


def note_boot(found: list[Variable]) -> None:
    for variable in found:
        if (size := _size(variable.value)) is not None:
            _at_boot.add((variable.name, size))


def has_changed(variable: Variable) -> bool:
    size = _size(variable.value)
    return size is not None and (variable.name, size) not in _at_boot


def facts(found: list[Variable], threads: list[Thread]) -> Iterator[Fact]:
    requests, told = _running_requests(), set[int]()
    for variable in found:
        if (size := _size(variable.value)) is None or id(variable.value) in told:
            continue
        is_sequence = sequence_size(variable.value) is not None
        has_shrunk = is_sequence and _has_shrunk(variable, size, requests)
        is_full = size != 0 and (variable.name, size) not in _at_boot
        if not (is_full or has_shrunk) or len(told) == _MOST_TOLD or _is_pool(variable.value):
            continue
        words, line, sign = _evidence(variable, threads)
        words = words or ("requests take entries from it" if has_shrunk else None)
        if words or is_sequence:
            if words:
                told.add(id(variable.value))
            is_renewed = words and callbacks.renews(variable)
            signs = [sign, "renewed" if is_renewed else None, None if is_full else "empty"]
            fact: Fact = {"kind": "buffer", "id": variable.name, "name": words, "line": line}
            yield {**fact, "signs": ",".join(filter(None, signs))}


def _size(value: Any) -> int | None:
    """It changes with what the value holds, and is 0 if that is nothing."""
    if type(value) is int or type(value) is float:
        return hash(value)
    if type(value) is str or type(value) is bytes:
        return len(value)
    if is_a(value, dict):
        counts = list(islice(dict.values(value), _MOST_SUMMED))
        return dict.__len__(value) + sum(abs(each) for each in counts if type(each) is int)
    if is_a(value, set):
        return set.__len__(value)
    if type(value) in (io.StringIO, io.BytesIO):
        return 0 if value.closed else int(value.tell())
    return sequence_size(value)


def _is_pool(value: Any) -> bool:
    """Its entries are things to close, and not records to hand on."""
    if is_a(value, dict):
        entries = list(islice(dict.values(value), 1))
    else:
        entries = list(islice(value, 1)) if type(value) in (list, deque, set) else []
    return any(hasattr(type(entry), name) for entry in entries for name in _CLOSERS)


def _running_requests() -> int:
    if (asyncio := sys.modules.get("asyncio")) and asyncio._get_running_loop():
        return len(asyncio.all_tasks())
    return sum(handler.running is not None for handler in origins.handlers)


def _has_shrunk(variable: Variable, size: int, requests: int) -> bool:
    last = _last.get(variable.name)
    if last or (size and len(_last) < _MOST_REMEMBERED):
        _last[variable.name] = _Sighting(id(variable.value), size, requests)
    if not last or last.address != id(variable.value) or not variable.word:
        return False
    return size < last.size - last.requests - requests


def _evidence(variable: Variable, threads: list[Thread]) -> _Evidence:
    key = variable.name, len(callbacks.at_exit), len(threads)
    if key not in _read:
        if len(_read) == _MOST_REMEMBERED:
            _read.clear()
        _read[key] = _read_evidence(variable, threads)
    return _read[key]


def _read_evidence(variable: Variable, threads: list[Thread]) -> _Evidence:
    word, value = variable.word, variable.value
    if not word.isidentifier():
        return _Evidence()
    is_plain = type(value) in (int, float, str, bytes)
    if is_plain and not source.appends_to(variable.path, word):
        return _Evidence()
    drain = source.drain(variable.path, word)
    for handler in callbacks.at_exit if drain or not is_plain else ():
        if handler.has(rf"(?<!len\()\b{word}\b(?!\[[^:]|\.get\()", variable):
            return _Evidence("an exit handler uses it", str(handler.spot), "flushed")
    if queue_size(value) is not None:
        for task in (each for thread in threads for each in callbacks.of_thread(thread)):
            if task.has(rf"\b{word}\.get", variable):
                return _Evidence("a thread takes its work from it", str(task.spot), "consumed")
    # A number that is set back and never handed on at an exit is likely to count within a window.
    if drain and type(value) not in (int, float):
        return _Evidence("a function takes them all and empties it", str(drain))
    return _Evidence()
