"""Values that are meant for one worker alone, and that may still be alive."""

import re
import sys
from binascii import b2a_base64
from collections.abc import Iterator

from refork.state import asks, buffers, callbacks, owners, source
from refork.state.owners import Owner
from refork.state.variables import Fact, Variable

_LONGEST_TEXT = 256
# A shorter one would be found by chance.
_SHORTEST_TRACE = 5
_OWN_NAME = (
    r"(?i)_*((worker|node|instance|process|consumer|producer|replica)_?(id|nr|number|name)|slot)"
)
# What is the same in every worker.
_COMMON_VALUE = r"(?i).*(env|host|config|settings)|(None|-?\d+|\"\w*\")(, \w+)*\s*(#|$)|len\("
_MOST_REMEMBERED = 4096

_read: dict[str, Fact | None] = {}


def of_variables(found: list[Variable]) -> Iterator[Fact]:
    """Those that were made of something that cannot be watched, such as a row in a database."""
    for variable in found:
        is_plain = type(variable.value) in (int, str) and variable.word.isidentifier()
        if is_plain and variable.depth < 3 and buffers.has_changed(variable):
            if variable.name not in _read and len(_read) < _MOST_REMEMBERED:
                _read[variable.name] = _read_variable(variable)
            if fact := _read.get(variable.name):
                yield fact


def _read_variable(variable: Variable) -> Fact | None:
    path, word = variable.path, variable.word
    if owners.of(path, "") is not Owner.APP:
        return None
    if re.fullmatch(_OWN_NAME, word):
        what = "a worker's own name"
    elif type(variable.value) is int and source.counts_up(path, word):
        what = "a number from a reserved block"
    else:
        return None
    for spot, expression in source.assignments(path, word):
        is_own = not re.match(_COMMON_VALUE, expression) and not source.follows_fork_check(spot)
        if is_own and not callbacks.is_set_in_each_fork(variable):
            return {"kind": "identity", "id": str(spot), "name": what, "place": variable.name}
    return None


def of_places(found: list[Variable]) -> Iterator[Fact]:
    """Those that one request has made of the pid or of entropy."""
    for place, first in asks.lone_places():
        holder = _holder(_pattern(place.subject, first.value), found)
        # The line of a string's code says little, since the next string has that line too.
        is_harmless = callbacks.renews(holder) if holder else first.is_evaluated
        if not is_harmless:
            fact = {**first.origin._asdict(), "kind": "identity", "id": place.name}
            yield {**fact, "name": place.subject, "place": holder.name if holder else None}


def _pattern(subject: str, value: object) -> str:
    """Of the texts that are commonly made of it."""
    traces = []
    if subject is asks.PID:
        return rf"(?<![\da-f]){value}(?![\da-f])"
    if type(value) is bytes:
        encoded = b2a_base64(value[:6], newline=False).decode().rstrip("=")
        traces = [value[:4].hex(), encoded, encoded.replace("+", "-").replace("/", "_")]
    elif type(value) is int and value.bit_length() <= _LONGEST_TEXT:
        traces = [str(value), f"{value:x}"]
    return "|".join(re.escape(trace) for trace in traces if len(trace) >= _SHORTEST_TRACE)


def _holder(pattern: str, found: list[Variable]) -> Variable | None:
    search = re.compile(pattern).search
    for variable in found if pattern else ():
        held = variable.value
        if type(held) is getattr(sys.modules.get("uuid"), "UUID", None):
            held = held.hex
        elif type(held) is bytes:
            held = held[:_LONGEST_TEXT].hex()
        elif type(held) is int and held.bit_length() <= _LONGEST_TEXT:
            held = f"{held} #{held:x}"
        if type(held) is str and search(held, 0, _LONGEST_TEXT):
            return variable
    return None
