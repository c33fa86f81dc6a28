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

_FIRST_PAUSE, _LONGEST_PAUSE = 0.002, 0.1


def finish(orders: Orders, libraries: Libraries, finish: float, grace: float) -> None:
    """Wait up to `finish` seconds for what can be counted, and `grace` for any other thread."""
    started = monotonic()
    # Libraries stop their own non-daemon threads with these.
    stoppers: list[Any] = vars(threading)["_threading_atexits"][::-1]
    of_executors = [each for each in stoppers if _is_of_executors(each)]
    _call(orders, [each for each in stoppers if each not in of_executors])
    _mark_main_thread_as_ended()

    pause = _FIRST_PAUSE
    while True:
        counted, others = _work(libraries)
        waited = monotonic() - started
        awaited = (counted if waited < finish else []) + (others if waited < grace else [])
        if not awaited:
            break
        if pause == _FIRST_PAUSE:
            orders.report("finishing", work=", ".join(awaited[:5]))
        sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)

    if counted:
        message = f"exiting with work unfinished: {', '.join(counted[:5])}"
        orders.report("log", level="warn", message=message)
    else:
        _call(orders, list(filter(_is_of_executors, vars(threading)["_threading_atexits"][::-1])))


def _work(libraries: Libraries) -> tuple[list[str], list[str]]:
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
            will_end = thread.python and (verdict == "passing" or not thread.python.daemon)
            (counted if will_end else others).append(f"the thread {thread.name}")
    return [*libraries.work(), *counted], others


def _is_of_executors(stopper: Any) -> bool:
    # `threading` keeps each one in a partial or, since Python 3.12, a closure.
    parts = [cell.cell_contents for cell in getattr(stopper, "__closure__", None) or ()]
    return any(
        str(getattr(part, "__module__", "")).startswith("concurrent.futures.")
        for part in (getattr(stopper, "func", None), *parts)
    )


def _call(orders: Orders, stoppers: list[Callable[[], object]]) -> None:
    for stopper in stoppers:
        try:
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
