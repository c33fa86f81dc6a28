"""Lets the app's background work end before the process does.

This takes the place of `threading._shutdown`, which has no time limit, and closes the executors to
the threads that are still at work.
"""

import threading
from collections.abc import Callable
from time import monotonic, sleep
from typing import Any

from refork import holdings, origins
from refork.libraries import Libraries
from refork.orders import Orders

_HasWork = Callable[[threading.Thread], bool]

_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.1
_MOST_NAMED = 5


def finish(
    orders: Orders, libraries: Libraries, has_work: _HasWork, finish: float, grace: float
) -> None:
    """Wait up to `finish` seconds for what can be counted, and `grace` for any other thread."""
    started = monotonic()

    def awaited() -> list[str]:
        counted, others = _work(libraries, has_work)
        waited = monotonic() - started
        return (counted if waited < finish else []) + (others if waited < grace else [])

    if work := awaited():
        orders.report("finishing", work=", ".join(work[:_MOST_NAMED]))
    _run_stoppers(orders, of_executors=False)
    _mark_main_thread_as_ended()
    pause = _FIRST_PAUSE
    while work and awaited():
        sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)

    if unfinished := _work(libraries, has_work)[0]:
        message = f"exiting with work unfinished: {', '.join(unfinished[:_MOST_NAMED])}"
        orders.report("log", level="warn", message=message)
    else:
        _run_stoppers(orders, of_executors=True)


def _work(libraries: Libraries, has_work: _HasWork) -> tuple[list[str], list[str]]:
    libraries.load()
    ours = [handler.thread for handler in origins.handlers]
    threads = [thread for thread in holdings.other_threads() if thread.python not in ours]
    verdicts = {
        each.id: each.verdict for each in libraries.holdings(threads) if each.kind == "thread"
    }
    counted: list[str] = []
    others: list[str] = []
    for thread in threads:
        verdict = verdicts.get(thread.id)
        if verdict != "safe" and not libraries.ends_at_exit(thread):
            will_end = thread.python and (
                verdict == "passing" or not thread.python.daemon or has_work(thread.python)
            )
            (counted if will_end else others).append(f"the thread {thread.name}")
    return [*libraries.work(), *counted], others


def _is_of_executors(stopper: Any) -> bool:
    # `threading` keeps each one in a partial or, since Python 3.12, a closure.
    parts = [cell.cell_contents for cell in getattr(stopper, "__closure__", None) or ()]
    return any(
        str(getattr(part, "__module__", "")).startswith("concurrent.futures.")
        for part in (getattr(stopper, "func", None), *parts)
    )


def _run_stoppers(orders: Orders, *, of_executors: bool) -> None:
    """Libraries register these to stop their own non-daemon threads."""
    for stopper in vars(threading)["_threading_atexits"][::-1]:
        try:
            if _is_of_executors(stopper) == of_executors:
                stopper()
        except Exception as error:
            orders.log_error(error, "an exit handler")


def _mark_main_thread_as_ended() -> None:
    """A thread may take this as its sign to stop."""
    main: Any = threading.main_thread()
    if lock := getattr(main, "_tstate_lock", None):  # Up to Python 3.12.
        lock.release()
        main._stop()
    else:
        (getattr(main, "_os_thread_handle", None) or main._handle)._set_done()
