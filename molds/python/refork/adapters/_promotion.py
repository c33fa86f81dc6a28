"""Tells the two callers of `before_fork` apart: only a worker calls `after_fork_in_parent` next."""

from inspect import currentframe
from traceback import walk_stack


def is_in_worker() -> bool:
    # An adapter cannot go by `in_worker`: a library that a request imports has missed that step.
    modules = (frame.f_globals.get("__name__") for frame, _ in walk_stack(currentframe()))
    return "refork.worker" in modules
