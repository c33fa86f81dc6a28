"""From its first request on, a thread holds three locks and waits, which takes a fourth."""

import threading


class Cache:
    def __init__(self):
        self.lock = threading.RLock()


cache = Cache()
held, free = threading.Lock(), threading.Lock()
holding = threading.Event()


def hold():
    local = threading.Lock()
    with held, cache.lock, local:
        holding.set()
        threading.Event().wait()


def application(environ, start_response):
    if not holding.is_set():
        threading.Thread(target=hold, daemon=True).start()
        holding.wait()
    start_response("200 OK", [])
    return [b"ok"]
