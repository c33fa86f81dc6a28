"""The mold: boots the app or inherits it, then forks on order."""

import io
import os
import sys
from collections.abc import Callable
from importlib import import_module

from refork import (
    environment,
    generators,
    heap,
    holdings,
    jobs,
    live_memory,
    origins,
    separation,
    sockets,
    wire,
)
from refork.asgi import early
from refork.errors import ReforkError
from refork.guard import GUARD
from refork.hooks import Hooks
from refork.loader import is_asgi, load_app
from refork.orders import Order
from refork.process import Process
from refork.title import set_title
from refork.wsgi_worker import WsgiWorker

# For the advice in findings.
_HOOK_SYNTAX = {
    "before_fork": "def before_fork(server): ...",
    "after_mold_fork": "def after_mold_fork(server, worker): ...",
    "after_worker_fork": "def after_worker_fork(server, worker): ...",
}


def boot(process: Process, order: Order) -> None:
    set_title(order.text("title"))
    if order.number("protocol") != wire.PROTOCOL:
        raise ReforkError(f"this mold speaks protocol {wire.PROTOCOL}, and the monitor another")
    if order.number("fibers"):
        raise ReforkError("`fibers` is for Rack apps: use `threads`, or `tasks` for ASGI")
    process.window = order.number("window")
    process.audit = bool(order.number("audit"))

    levers = heap.use_levers(order.text("sharing").split(","))
    sys.argv[:] = ["refork"]
    sys.path.insert(0, os.getcwd())
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A worker that is killed should not take its last lines with it.
        sys.stdout.reconfigure(line_buffering=True)
    process.state.watch()
    origins.watch()
    generators.watch()
    process.hooks = Hooks(process.orders, order.text("hooks"))
    with early.lending_loop(may_use_uvloop=bool(order.number("uvloop"))):
        process.app = load_app(order.text("app"))
    if is_asgi(process.app, order.text("interface")):
        import_module("refork.asgi.worker").set_up(process, order)
    else:
        process.hooks.refuse_coroutines()
        process.worker_class = WsgiWorker
    process.libraries.after_load()

    thread_ids = holdings.python_thread_ids()
    process.hooks.run("after_mold_fork", process.identity)
    process.jobs = jobs.choose(order.text("jobs"), process.hooks, process.orders)
    process.state.booted(process.app, process.hooks)
    # The app may have frozen some itself.
    _let_go(process, heap.all_objects)
    process.orders.report("tidying")
    heap.tidy(full=True, is_boot=True, log=process.orders.log_error)
    separation.mark_shared()
    process.report_holdings(holdings.of_root(process.libraries, thread_ids))
    process.report_connections()
    _report_ready(
        process,
        jobs=",".join(process.jobs),
        sharing=",".join(levers),
        **environment.describe(process.app),
    )


def start(process: Process) -> None:
    """Start as a fork of a worker."""
    inherited, descriptors = set(sockets.connections()), separation.snapshot()
    process.hooks.run("after_mold_fork", process.identity)
    opened = set(sockets.connections()) - inherited
    process.libraries.after_hooks()
    _let_go(process, heap.recent_objects)
    process.report_connections(opened)
    separation.mark_shared(descriptors)
    process.report_descriptors()
    process.orders.report("tidying")
    heap.tidy(full=bool(process.start_order.number("full")), log=process.orders.log_error)
    _report_ready(process, heap=str(live_memory.known_size()))


def run(process: Process) -> Order:
    """Obey orders. Returns only in a child, with the order that forked it."""
    while True:
        order = process.waiter.next_order()
        if order.verb == "fork" and _fork(process, order):
            return order
        if order.verb == "gone":
            process.libraries.gone(order.number("pid"))
        elif order.verb == "exit":
            if process.identity.pid == process.root:
                process.finish_and_exit(order)
            process.exit()


def _let_go(process: Process, objects: Callable[[], list[object]]) -> None:
    process.libraries.before_fork(objects, promoting=False)
    generators.find_numpys(objects, is_promoted=process.identity.generation > 0)


def _report_ready(process: Process, **keys: str) -> None:
    service_hooks = ("before_service_worker_ready", "before_service_worker_exit")
    service = any(name in process.hooks for name in service_hooks)
    process.report_ready(service=service, **_HOOK_SYNTAX, **keys)


def _fork(process: Process, order: Order) -> bool:
    try:
        process.take_guard(order)
        process.hooks.run("before_fork", process.identity)
    except BaseException as error:
        order.close_descriptors()
        process.orders.report_error("refused", error)
        return False
    else:
        return process.fork(order)
    finally:
        GUARD.release()
