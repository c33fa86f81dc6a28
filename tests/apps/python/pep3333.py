"""Every way of answering that PEP 3333 allows, and some that it forbids.

Paths under /checked run inside wsgiref's validator.
"""

import gzip
import hashlib
import json
import sys
import tempfile
import warnings
from io import BytesIO
from pathlib import Path
from urllib.parse import parse_qsl
from wsgiref.validate import WSGIWarning, validator

warnings.simplefilter("error", WSGIWarning)

TEXT = [("Content-Type", "text/plain")]
ROUTES = {}


def route(function):
    ROUTES[function.__name__] = function
    return function


def query(environ):
    return dict(parse_qsl(environ["QUERY_STRING"]))


def note(environ, text):
    with open(f"note.{query(environ)['tag']}", "a") as notes:
        notes.write(f"{text}\n")


@route
def environment(environ, start_response):
    start_response("200 OK", TEXT)
    plain = {k: v for k, v in environ.items() if isinstance(v, str | float | bool | tuple)}
    return [json.dumps(plain).encode()]


@route
def digest(environ, start_response):
    stream = environ["wsgi.input"]
    body = stream.readline() + stream.read(3) + b"".join(stream)
    start_response("200 OK", TEXT)
    return [hashlib.sha256(body + stream.read(1)).hexdigest().encode()]


@route
def pieces(environ, start_response):
    start_response("200 Quite Fine", TEXT)
    return [b"a" * int(query(environ)["size"]), b"", b"b"]


@route
def write(environ, start_response):
    send = start_response("200 OK", TEXT)
    send(b"one ")
    send(b"two ")
    return [b"three"]


@route
def late(environ, start_response):
    start_response("201 Created", TEXT)
    yield b""
    yield b"late"


@route
def replace(environ, start_response):
    start_response("200 OK", [*TEXT, ("X-First", "1")])
    yield query(environ).get("sent", "").encode()
    try:
        raise KeyError("changed my mind")
    except KeyError:
        start_response("503 Service Unavailable", TEXT, sys.exc_info())
    yield b"sorry"


class Closing:
    def __init__(self, environ):
        self.environ = environ
        self.how = query(environ).get("how")

    def __iter__(self):
        if self.how == "raise":
            raise RuntimeError("no body")
        yield b"body"
        while self.how == "forever":
            yield b"." * 1000

    def close(self):
        note(self.environ, "closed")
        if self.how == "bad-close":
            raise RuntimeError("cannot close")


@route
def closing(environ, start_response):
    start_response("200 OK", TEXT)
    return Closing(environ)


class Watched:
    """A proxy for a file, as Django's File is."""

    def __init__(self, environ, file):
        self.environ, self.file, self.read = environ, file, file.read

    def close(self):
        note(self.environ, f"closed at {self.file.tell()}")
        self.file.close()


@route
def file(environ, start_response):
    content = Path("download").read_bytes()
    kind, length = query(environ)["kind"], query(environ).get("length")
    if kind == "unflushed":
        opened = tempfile.NamedTemporaryFile()  # noqa: SIM115
        opened.write(content)
    elif kind == "gzip":
        Path("download.gz").write_bytes(gzip.compress(content))
        opened = gzip.open("download.gz")  # noqa: SIM115
    else:
        opened = BytesIO(content) if kind == "memory" else Path("download").open("rb")  # noqa: SIM115
    opened.seek(0)
    opened.read(10)
    start_response("200 OK", [*TEXT, ("Content-Length", length)] if length else TEXT)
    return environ["wsgi.file_wrapper"](Watched(environ, opened))


@route
def hints(environ, start_response):
    link = "</a.css>; rel=preload"
    environ["wsgi.early_hints"]([(b"Link", link.encode()) if query(environ) else ("Link", link)])
    start_response("200 OK", TEXT)
    return [b"page"]


MISTAKES = {
    "silent": lambda start: [b"body"],
    "silent-stream": lambda start: (chunk for chunk in [b"body"]),
    "twice": lambda start: [start("200 OK", TEXT), start("200 OK", TEXT)],
    "text-body": lambda start: start("200 OK", TEXT) and ["text"],
    "text-stream": lambda start: start("200 OK", TEXT) and (chunk for chunk in ["text"]),
    "no-body": lambda start: start("200 OK", TEXT) and None,
    "number-status": lambda start: start(200, TEXT),
    "word-status": lambda start: start("OK", TEXT),
    "number-header": lambda start: start("200 OK", [("Content-Length", 4)]),
    "wide-header": lambda start: start("200 OK", [("X-Price", "\u20ac1")]),
    "nul-header": lambda start: start("200 OK", [("X-A", "a\0X-B\0b")]),
    "huge-header": lambda start: start("200 OK", [("X-A", "a" * 200_000)]),
    "exit": lambda start: sys.exit(3),
    "stop": lambda start: next(iter([])),
}


@route
def mistake(environ, start_response):
    return MISTAKES[query(environ)["name"]](start_response)


def application(environ, start_response):
    first, *rest = environ["PATH_INFO"].split("/")[1:] or ["environment"]
    if first == "checked":
        return validator(ROUTES[rest[0]])(environ, start_response)
    return ROUTES[first](environ, start_response)
