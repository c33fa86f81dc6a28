"""Reads from a file's text what its code can do, so that it need not be seen doing it first."""

import re
from collections.abc import Iterator
from functools import cache
from typing import NamedTuple

_LARGEST = 1 << 20
_DEFINITION = r"\s*(?:async )?def (\w+)"
# A variable may be an entry of a dict.
_KEY_END = r"""(?:["']\])?"""
_CONDITION = r"\s*(?:if|elif|while)\b"
_FORK_CHECK = r"(?i)pid.*(==|!=| in )|(==|!=).*pid|forked|alive"
_LOGGING = r"\b_?(print|raise|logger|logging|log)[ .(]"
_BY_PID = r"(?i)(\w\[|\.get\(|\.setdefault\()[^\])]*pid|\b(?!str|hex|int)\w+\((os\.)?getpid\(\)\)"


class Spot(NamedTuple):
    path: str
    line: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"


@cache
def _lines(path: str) -> list[str]:
    try:
        with open(path, errors="replace") as file:
            return file.read(_LARGEST).split("\n")
    except OSError:
        return []


@cache
def _definitions(path: str) -> list[tuple[str, int]]:
    found = ((re.match(_DEFINITION, line), at) for at, line in enumerate(_lines(path), 1))
    return [(match[1], at) for match, at in found if match]


def forget() -> None:
    _lines.cache_clear()
    _definitions.cache_clear()


def text_at(spot: Spot) -> str:
    return "".join(_lines(spot.path)[spot.line - 1 : spot.line])


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _is_code(line: str) -> bool:
    return line.lstrip()[:1] not in ("", "#", ")")


def body(spot: Spot) -> list[str]:
    """The function that starts there, with its decorators."""
    found: list[str] = []
    for line in _lines(spot.path)[spot.line - 1 :]:
        is_past = found and _is_code(line) and _indent(line) <= _indent(found[0])
        if is_past and not found[-1].lstrip().startswith("@"):
            break
        found.append(line)
    return found


def reach(start: Spot, other_path: str, depth: int) -> list[list[str]]:
    """That function, and those that it names in its own file or in the other, and so on."""
    bodies, seen, newest = [], {start}, [start]
    for _ in range(depth + 1):
        words: set[str] = set()
        for spot in newest:
            bodies.append(body(spot))
            words.update(re.findall(r"\w+", "\n".join(bodies[-1])))
        named = {
            Spot(path, line)
            for path in (start.path, other_path)
            for name, line in _definitions(path)
            if name in words
        }
        newest = list(named - seen)
        seen |= named
    return bodies


def _only_sets_up(spot: Spot) -> bool:
    """Whether it is in a constructor, or above every function."""
    functions = [word for word, start in _definitions(spot.path) if start < spot.line]
    return functions[-1:] in ([], ["__init__"])


def _above(spot: Spot) -> Iterator[str]:
    """The lines of its function that come before it, nearest first."""
    lines = _lines(spot.path)[: spot.line]
    least = _indent(lines[-1]) if lines else 0
    for line in filter(_is_code, reversed(lines[:-1])):
        if not least or (_indent(line) < least and re.match(_DEFINITION, line)):
            return
        least = min(least, _indent(line))
        yield line


def follows_fork_check(spot: Spot) -> bool:
    """Whether that line runs only in a new process, or only once a thread has gone."""
    own = text_at(spot)
    if re.search(_BY_PID, own) or (re.match(_CONDITION, own) and re.search(_FORK_CHECK, own)):
        return True
    least, below = _indent(own), own
    for line in _above(spot):
        is_governing = _indent(line) < least or (
            _indent(line) == least and "return" in line + below
        )
        if is_governing and re.match(_CONDITION, line) and re.search(_FORK_CHECK, line):
            return True
        least, below = min(least, _indent(line)), line
    return False


def _emptying(name: str) -> str:
    fresh = r"""(\[\]|\{\}|0|b?""|b?''|[\w.]+\(\w*\))"""
    return (
        rf"\b{name}{_KEY_END}(\[[^\]]*\])?\.(clear\(\)|truncate\(0?\))|del [\w.]*\b{name}\[:[^-]"
        rf"|\b{name}{_KEY_END}(\[:\])?(, [\w.]+)? = (.*, )?{fresh}(,|\s*(#|$))"
        rf"|while [\w.]*\b{name}:"
    )


def _reading(name: str) -> str:
    whole = rf"""[\w.]*(\[["'])?\b{name}(["']\])?"""
    return (
        rf"for .* in {whole}|(?<!len)[(,=*] ?{whole}\s*(\)|,(?![^=]* = )|$)|while {whole}:"
        rf"|{whole}(\[:\w*\](?! =)|\.(items|values|copy|getvalue|most_common)\()|\{{{whole}\}}"
    )


def drain(path: str, name: str) -> Spot | None:
    """Where a function empties that variable, having taken all that is in it."""
    for number, line in enumerate(_lines(path), 1):
        if name in line and _indent(line) and re.search(_emptying(name), line):
            spot = Spot(path, number)
            if _only_sets_up(spot):
                continue
            for each in (line, *_above(spot)):
                if re.search(_reading(name), each) and not re.match(r"\s*(global|nonlocal) ", each):
                    return spot
    return None


def resets(lines: list[str], name: str) -> bool:
    """Whether that function gives the variable a new value, with no regard for the old."""
    code = [line for line in lines if not re.match(r"\s*(global|nonlocal) ", line)]
    renewal = rf"\b{name}{_KEY_END}( = |\.(cache_)?clear\b)|{_emptying(name)}"
    is_read = any(re.search(_reading(name), line) for line in code)
    return not is_read and any(re.search(renewal, line) for line in code)


def resets_after_fork_check(path: str, name: str) -> bool:
    return any(
        name in line and resets([line], name) and follows_fork_check(Spot(path, number))
        for number, line in enumerate(_lines(path), 1)
    )


def assignments(path: str, name: str) -> Iterator[tuple[Spot, str]]:
    """Where functions other than constructors set the variable, each with the expression."""
    target = rf"""\s+(?:[\w.]+, )*([\w.]*\.|\w+\[["'])?{name}(?:["']\])?(?:, [\w.]+)* = (.*)"""
    for number, line in enumerate(_lines(path), 1):
        if name in line and (match := re.match(target, line)):
            spot = Spot(path, number)
            is_shared = match[1] or any(
                re.match(rf"\s*(global|nonlocal) .*\b{name}\b", each) for each in _above(spot)
            )
            if is_shared and not _only_sets_up(spot):
                yield spot, match[2]


def appends_to(path: str, name: str) -> bool:
    return any(re.search(rf"\b{name}{_KEY_END} \+= ", line) for line in _lines(path))


def is_probe(spot: Spot) -> bool:
    """Whether that line only tries out what the system offers."""
    line, above = text_at(spot).strip(), text_at(Spot(spot.path, spot.line - 1)).strip()
    is_tried = above == "try:" and re.fullmatch(r"os\.urandom\(\d+\)", line)
    return bool(is_tried or re.search(r"""exists\(f["']/proc/""", line))


def drops_pid(spot: Spot) -> bool:
    """Whether that line only compares the pid, or logs it."""
    line = text_at(spot)
    return bool(re.search(f"{_FORK_CHECK}|{_LOGGING}", line)) and not re.search("[ :]= ", line)


def counts_up(path: str, name: str) -> bool:
    return any(re.search(rf"\b{name}{_KEY_END} \+= 1\b", line) for line in _lines(path))
