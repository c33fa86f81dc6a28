"""Several requests at a time, each on a thread. The main thread only takes orders."""

import os
from select import EPOLLIN, epoll
from socket import socket
from threading import Thread

from refork.flow import Flow
from refork.handler import Handler
from refork.orders import Order
from refork.process import Process


class ThreadPool:
    """Each idle thread reads its own request, so none is read before it can start."""

    def __init__(self, process: Process, requests: socket, size: int) -> None:
        self._process = process
        self.flow = Flow(process.window)
        self.handlers = [
            Handler(process, requests, self.flow, multithread=True) for _ in range(size)
        ]
        self._stopping = os.eventfd(0, os.EFD_CLOEXEC | os.EFD_NONBLOCK)
        process.private.callback(os.close, self._stopping)
        # Unlike poll, epoll wakes one waiter at a time, and the most recently used one first.
        self._events = process.private.enter_context(epoll())
        self._events.register(requests, EPOLLIN)
        self._events.register(self._stopping, EPOLLIN)

    def start(self) -> None:
        for number, handler in enumerate(self.handlers):
            handler.thread = Thread(target=self._serve, args=[handler], name=f"refork-{number}")
            handler.thread.daemon = True
            handler.thread.start()

    def stop(self) -> None:
        os.eventfd_write(self._stopping, 1)
        for handler in self.handlers:
            handler.thread.join()
        os.eventfd_read(self._stopping)

    def serve_until_order(self) -> Order:
        return self._process.waiter.next_order()

    def _serve(self, handler: Handler) -> None:
        # Started as a daemon, so that an exit never waits for it. The app's threads would
        # inherit that, and be cut short.
        vars(handler.thread)["_daemonic"] = False
        try:
            while (self._stopping, EPOLLIN) not in self._events.poll(-1, 2):
                if not handler.serve_waiting():
                    break
            self._process.libraries.before_thread_ends()
        except BaseException as error:
            # The monitor counts on every thread, so it is better off with a new worker.
            self._process.orders.log_error(error, "a request thread failed")
            os._exit(1)
