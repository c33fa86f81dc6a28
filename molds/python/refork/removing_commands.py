"""Takes the paths that other processes still use out of an exit handler's `rm`."""

import os
import re
import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any

# Takes a path and whether its tree is meant. Returns whether it is removed later instead.
Spare = Callable[[str, bool], bool]

# With no more of the shell's syntax than quotes and wildcards.
_PLAIN = r"\s*(/\S*/)?rm\s[^$`;&|<>(){}~\n]*"
_QUOTED = r"""\\.|'[^']*'|"[^"]*\""""
_WORD = rf"""(?:[^\s'"\\]|{_QUOTED})+"""


def watch(spare: Spare) -> None:
    system = os.system

    def guarded_system(command: Any) -> int:
        return system(_guarded(command, spare))

    os.system = guarded_system
    if not (subprocess := sys.modules.get("subprocess")):
        return
    start = subprocess.Popen.__init__

    @wraps(start)
    def guarded_start(process: Any, args: Any, *more: Any, **options: Any) -> None:
        start(process, args if options.get("cwd") else _guarded(args, spare), *more, **options)

    subprocess.Popen.__init__ = guarded_start


def _guarded(command: Any, spare: Spare) -> Any:
    is_list = isinstance(command, list | tuple)
    words = [os.fsdecode(word) for word in command] if is_list else _words_of(command)
    if not words or os.path.basename(words[0]) != "rm":
        return command
    options = [word for word in words[1:] if word.startswith("-")]
    paths = [word for word in words[1:] if not word.startswith("-")]
    is_tree = any(re.match(r"-\w*[rR]|--recursive", option) for option in options)
    left = [path for path in paths if not spare(path, is_tree)]
    if left == paths:
        return command
    words = [words[0], *options, *left] if left else ["true"]
    return words if is_list else import_module("shlex").join(words)


def _words_of(command: object) -> list[str]:
    if not isinstance(command, str) or not re.fullmatch(_PLAIN, command):
        return []
    words: list[str] = []
    for word in re.findall(_WORD, command):
        [text] = import_module("shlex").split(word)
        has_wildcard = re.search(r"[*?\[]", re.sub(_QUOTED, "", word))
        words += import_module("glob").glob(text) if has_wildcard else [text]
    return words
