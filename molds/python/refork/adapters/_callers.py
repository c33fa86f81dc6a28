"""Tells whether a library is in use, where its objects have no lock that would say so."""

import sys
from threading import get_ident
from time import sleep

from refork import callers


def is_inside(module: str) -> bool:
    """Whether another thread is in a call to that module."""
    # With a whole time slice ahead, this thread acts on the answer before another outdates it.
    sleep(0)
    for thread, innermost in sys._current_frames().items():
        if thread != get_ident() and module in map(callers.module_of, callers.outwards(innermost)):
            return True
    return False
