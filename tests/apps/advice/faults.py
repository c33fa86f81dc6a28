"""Each path plants one fault, lazily, as real apps do. Other paths are clean."""

import fcntl
import functools
import os
import queue
import socket
import threading
from pathlib import Path

cache_mutex = threading.Lock()


def background(name, work):
    threading.Thread(name=name, target=work, daemon=True).start()


@functools.cache
def connection():
    return socket.create_connection(("127.0.0.1", int(os.environ["PEER_PORT"])))


@functools.cache
def thread():
    background("flusher", threading.Event().wait)


@functools.cache
def lock():
    fcntl.flock(os.open("app.lock", os.O_WRONLY | os.O_CREAT), fcntl.LOCK_EX)


@functools.cache
def mutex():
    held = threading.Event()

    def hold():
        with cache_mutex:
            held.set()
            threading.Event().wait()

    background("holder", hold)
    held.wait()


@functools.cache
def cache():
    return b"x" * (32 << 20)


@functools.cache
def owner():
    return os.getpid()


def fails():
    if owner() != os.getpid():
        raise RuntimeError("made in another process")


@functools.cache
def jobs():
    waiting = queue.SimpleQueue()
    background("echo", lambda: [job.set() for job in iter(waiting.get, None)])
    return waiting


def hangs():
    done = threading.Event()
    jobs().put(done)
    done.wait()


def raises():
    raise KeyError("no such price")


def caught():
    print("ERROR the framework caught: no such page", flush=True)


def stuck():
    Path("stuck").touch()
    threading.Event().wait()


ACTIONS = {
    f"/{action.__name__}": action
    for action in (connection, thread, lock, mutex, cache, fails, hangs, raises, caught, stuck)
}
STATUSES = {"/private": "302 Found", "/missing": "404 Not Found", "/broken": "500 Broken"}
STATUSES["/caught"] = STATUSES["/broken"]


def application(environ, start_response):
    path = environ["PATH_INFO"]
    if path.startswith("/record"):
        fields = ("REQUEST_METHOD", "HTTP_HOST", "PATH_INFO", "QUERY_STRING", "HTTP_COOKIE")
        with Path("requests").open("a") as record:
            print(*filter(None, map(environ.get, fields)), file=record)
    if path == "/order":
        body = environ["wsgi.input"].read().decode()
        with Path("orders").open("a") as record:
            print(environ["REQUEST_METHOD"], environ["CONTENT_TYPE"], body, file=record)
        if "item" in body:
            thread()
    if path in ACTIONS:
        ACTIONS[path]()
    start_response(STATUSES.get(path, "200 OK"), [("Location", "/login")])
    return [b"ok"]
