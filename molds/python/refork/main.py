"""The one top-level loop. A forked child comes back here to take up its role, so the stack is
as deep in every generation."""

import os
from collections.abc import Callable
from functools import partial
from typing import NoReturn

from refork import libraries, mold
from refork.orders import Order, Orders
from refork.process import Process

_ORDER_DESCRIPTOR = 3


def main() -> NoReturn:
    os.environ.pop("REFORK_PROTOCOL", None)
    process = Process(Orders(_ORDER_DESCRIPTOR))
    try:
        order = process.waiter.next_order()
        while True:
            order = _start(process, order)()
    except BaseException as error:
        process.exit_if_forked_by_app(error)
        libraries.flush_standard_streams()
        process.orders.report_error("failed", error)
    finally:
        os._exit(1)


def _start(process: Process, order: Order) -> Callable[[], Order]:
    """Get ready for the role that `order` gives this process, and return that role's loop."""
    if order.verb == "exit":
        process.exit()
    if order.verb == "boot":
        mold.boot(process, order)
    elif order.text("role") == "mold":
        mold.start(process)
    elif order.text("role") == "worker":
        return process.worker_class(process, order).run
    elif order.text("job"):
        return partial(process.run_job, order.text("job"))
    else:
        return partial(_run_service, process)
    return partial(mold.run, process)


def _run_service(process: Process) -> NoReturn:
    process.hooks.run("before_service_worker_ready", process.identity)
    process.libraries.after_hooks()
    process.report_ready()
    process.finish_and_exit(process.waiter.next_order_of("exit"), "before_service_worker_exit")
