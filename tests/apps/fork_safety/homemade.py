"""An app that makes its own helpers on first use, none of which a fork can carry.

Each route answers with its query, by way of its helper.
"""

import ctypes
import fcntl
import functools
import mmap
import os
import queue
import select
import subprocess
import tempfile
import threading
import time
from pathlib import Path

from refork import no_longer_fork_safe

turn = threading.Lock()


def whose():
    """The pid, by a way that refork does not watch."""
    return int(os.readlink("/proc/self"))


@functools.cache
def jobs():
    waiting = queue.SimpleQueue()
    work = lambda: [answers.put(text) for text, answers in iter(waiting.get, None)]  # noqa: E731
    threading.Thread(target=work, name="echo", daemon=True).start()
    return waiting


def thread(text):
    jobs().put((text, answers := queue.SimpleQueue()))
    return answers.get(timeout=30)


@functools.cache
def cat():
    return subprocess.Popen("cat", stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)


def coprocess(text):
    cat().stdin.write(text + b"\n")
    time.sleep(0.003)
    return cat().stdout.readline().strip()


def through(store, load):
    def route(text):
        store(text.ljust(16))
        time.sleep(0.003)
        return load().strip()

    return route


ends = functools.cache(os.pipe)
page = functools.cache(lambda: mmap.mmap(-1, 16))
scratch = functools.cache(lambda: tempfile.mkstemp(dir=".")[0])


@functools.cache
def native_thread():
    """Returns the pid of the process that has it."""
    libc = ctypes.CDLL(None)
    libc.pthread_create(ctypes.byref(ctypes.c_ulong()), None, libc.pause, None)
    return whose()


@functools.cache
def held(kind):
    if kind == "lock":
        fcntl.lockf(thing := tempfile.TemporaryFile(), fcntl.LOCK_EX)  # noqa: SIM115
    else:
        thing = select.epoll() if kind == "epoll" else None
    return thing, whose()


def own(pid):
    return lambda text: text if pid() == whose() else 1 / 0


def marked():
    no_longer_fork_safe("it holds the GPU")
    return held("mark")[1]


def broken(text):
    if Path("outage").exists():
        raise ConnectionError("the database is down")
    return text


ROUTES = {
    "/thread": thread,
    "/coprocess": coprocess,
    "/pipe": through(lambda text: os.write(ends()[1], text), lambda: os.read(ends()[0], 16)),
    "/mapping": through(lambda text: page().__setitem__(slice(16), text), lambda: page()[:]),
    "/file": through(
        lambda text: os.pwrite(scratch(), text, 0), lambda: os.pread(scratch(), 16, 0)
    ),
    "/native": own(native_thread),
    "/lock": own(lambda: held("lock")[1]),
    "/epoll": own(lambda: held("epoll")[1]),
    "/mark": own(marked),
    # Only plain memory is to blame for these.
    "/unseen": own(lambda: held("unseen")[1]),
    "/hangs": lambda text: text if held("hangs")[1] == whose() else time.sleep(1000),
    "/innocent": lambda text: text if held("other")[1] == whose() else 1 / 0,
    "/culprit": lambda text: held("other") and text,
    "/broken": broken,
    "/gate": lambda _: Path("gate").read_bytes(),
    "/leak": lambda text: os.open("/dev/null", os.O_RDONLY) and text,
}


def application(environ, start_response):
    text = environ["QUERY_STRING"].encode()
    if route := ROUTES.get("/" + environ["PATH_INFO"].split("/")[1]):
        with turn:
            text = route(text)
    start_response("200 OK", [])
    return [text]
