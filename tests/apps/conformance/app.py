"""The conformance app in Python. See README.md."""

import fcntl
import itertools
import json
import os
import random
import socket
import subprocess
import sys
import threading
import time
import traceback
from pathlib import Path
from tempfile import TemporaryFile
from urllib.parse import parse_qsl

import state

import refork

state.hook("boot")

RELEASE = Path("RELEASE").read_text() if Path("RELEASE").exists() else ""
TEXT = [("Content-Type", "text/plain")]
HEADERS = {
    "/cookies": [("Set-Cookie", "a=1"), ("Set-Cookie", "b=2")],
    "/chunked": [("Transfer-Encoding", "chunked")],
    "/bad-header": [("X-Bad", "a\rx-forged: 1")],
}

counter = itertools.count(1)
kept, files, datagrams = [], [], []


def application(environ, start_response):
    path, query = environ["PATH_INFO"], dict(parse_qsl(environ["QUERY_STRING"]))
    if "tag" in query:
        state.note("ran", query["tag"])
    body = answer(path, query, environ, next(counter))
    start_response(f"{query.get('code', 200)} Planted", TEXT + HEADERS.get(path, []))
    return body


def answer(path, query, environ, served):
    match path:
        case _ if path.startswith("/request"):
            return [json.dumps(describe(environ)).encode()]
        case "/echo":
            return [environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))]
        case "/status" | "/cookies" | "/chunked" | "/bad-header":
            return [b"body"]
        case "/bytes":
            size = int(query["size"])
            return [(b"0123456789" * (size // 10 + 1))[:size]]
        case "/file":
            return environ["wsgi.file_wrapper"]((state.DIRECTORY / "download").open("rb"))
        case "/ticks":
            return Watched(query["tag"], ticks(query["tag"]))
        case "/flood":
            return Watched(query["tag"], flood(query["tag"], int(query["chunks"])))
        case "/raise":
            raise RuntimeError("planted failure")
        case "/raise-midway":
            return raise_midway()
    return [facts(served, act(path, query, environ))]


def facts(served, child):
    known = {
        "pid": os.getpid(),
        **state.identity,
        "release": RELEASE,
        "served": served,
        "depth": sum(1 for _ in traceback.walk_stack(sys._getframe())),
        "random": random.getrandbits(64),
        "protocol": os.environ.get("REFORK_PROTOCOL"),
        "child": child,
    }
    return json.dumps(known).encode()


def work_later(tag):
    state.wait_for_gate(tag)
    state.note("worked", tag)


def act(path, query, environ):
    match path:
        case "/wait":
            if "extend" in query:
                environ["refork.extend_deadline"](float(query["extend"]))
            state.wait_for_gate(query["tag"])
        case "/sleep":
            time.sleep(float(query["seconds"]))
        case "/spin":
            end = time.thread_time() + float(query["seconds"])
            while time.thread_time() < end:
                sum(range(10_000))
        case "/grow":
            kept.append(b"\1" * (int(query["mib"]) << 20))
        case "/connect":
            kept.append(socket.create_connection(("127.0.0.1", int(query["port"]))))
        case "/open":
            files.extend([open(state.DIRECTORY / "letters", "rb", 0), TemporaryFile(buffering=0)])  # noqa: SIM115
            files[1].write(b"a")
        case "/step":
            letter = files[0].read(1)
            files[1].write(letter)
            state.note("stepped", os.pread(files[1].fileno(), 99, 0).decode())
        case "/directory" if "lock" in query:
            fcntl.flock(kept[-1], fcntl.LOCK_EX)
        case "/directory":
            kept.append(os.open(state.DIRECTORY, os.O_RDONLY))
        case "/listen":
            kept.append(socket.socket(type=socket.SOCK_DGRAM))
            kept[-1].bind(("127.0.0.1", int(query["port"])))
        case "/report":
            if not datagrams:
                datagrams.append(socket.socket(type=socket.SOCK_DGRAM))
                datagrams[0].connect(("127.0.0.1", int(query["port"])))
            datagrams[0].send(b".")
        case "/thread":
            threading.Thread(target=work_later, args=[query["tag"]], daemon=True).start()
        case "/mark":
            refork.no_longer_fork_safe("planted mark")
        case "/guard":
            held = threading.Event()
            arguments = (query["tag"], held)
            threading.Thread(target=guard, args=arguments, name="guardian", daemon=True).start()
            held.wait()
        case "/subprocess":
            kept.append(child := subprocess.Popen(["sleep", "600"]))
            return child.pid
    return None


def guard(gate, held):
    with refork.prevent_fork():
        held.set()
        state.wait_for_gate(gate)


def describe(environ):
    def in_hex(name):
        return environ[name].encode("latin-1").hex() if name in environ else None

    return {
        "method": environ["REQUEST_METHOD"],
        "path": in_hex("PATH_INFO"),
        "query": in_hex("QUERY_STRING"),
        "version": environ["SERVER_PROTOCOL"],
        "x-test": in_hex("HTTP_X_TEST"),
        "cookie": in_hex("HTTP_COOKIE"),
        "content-type": in_hex("CONTENT_TYPE"),
        "content-length": in_hex("CONTENT_LENGTH"),
        "transfer-encoding": in_hex("HTTP_TRANSFER_ENCODING"),
        "remote_addr": environ["REMOTE_ADDR"],
        "scheme": environ["wsgi.url_scheme"],
        "queue_seconds": environ["refork.queue_time"],
    }


class Watched:
    """A body that notes when it is closed."""

    def __init__(self, tag, chunks):
        self.tag, self.chunks = tag, chunks

    def __iter__(self):
        return self.chunks

    def close(self):
        state.note("closed", self.tag)


def ticks(gate):
    while not state.is_open(gate):
        yield b"."
        time.sleep(state.POLL)
    yield b"end"


def flood(tag, chunks):
    for number in range(chunks):
        state.note("chunk", tag)
        yield bytes([number % 256]) * 65536


def raise_midway():
    yield b"first"
    raise RuntimeError("planted failure")
