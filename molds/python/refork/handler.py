"""Reads requests and calls the app. This is the hot path: mind every call that you add."""

import os
import sys
from io import BytesIO
from socket import MSG_CTRUNC, socket
from threading import current_thread
from time import monotonic_ns, thread_time_ns
from typing import Any, BinaryIO
from urllib.parse import unquote

from refork import wire
from refork.errors import ReforkError
from refork.files import FileWrapper
from refork.flow import ClientGoneError, Flow
from refork.heap import GC_CLOCK
from refork.hijack import ClientSocket, Hijack
from refork.process import Process
from refork.response import Response
from refork.wire import (
    DESCRIPTOR_SPACE,
    DONE,
    HEADER,
    MAX_NUMBER,
    RECEIVE_FLAGS,
    REQUEST,
    TooLongError,
)

Environ = dict[str, Any]

# Requests served before looking for orders, if they never run out.
_BATCH = range(64)
# In the template, so that a request's environ seldom has to grow.
_ALWAYS_SET = (
    *("REQUEST_METHOD", "REQUEST_URI", "PATH_INFO", "QUERY_STRING", "REQUEST_SCHEME"),
    *("SERVER_PROTOCOL", "SERVER_NAME", "SERVER_PORT", "REMOTE_ADDR", "REFORK_QUEUE_TIME"),
    *("RAW_URI", "wsgi.input", "wsgi.url_scheme", "wsgi.early_hints"),
    *("refork.extend_deadline", "refork.queue_time"),
)
# A request this short counts as all CPU, which saves asking the kernel.
_NEVER_WAITED_MICROS = 50
_TRUNCATED = int(MSG_CTRUNC)
_STRINGS_AT = HEADER.size
_unpack = HEADER.unpack_from


class Handler:
    """Runs one thread's requests, one after the other."""

    def __init__(self, process: Process, channel: socket, flow: Flow, *, multithread: bool) -> None:
        self.thread = current_thread()
        self.running: tuple[int, Environ] | None = None
        self._process = process
        self._app = process.app
        self._channel = channel
        self._flow = flow
        self._buffer = wire.receive_buffer()
        self._has_hook = "after_request_complete" in process.hooks
        self._cpu_clock = 0
        self._script_name = os.environb.get(b"SCRIPT_NAME", b"").decode("latin-1").rstrip("/")
        self._template: Environ = {
            **dict.fromkeys(_ALWAYS_SET),
            "SCRIPT_NAME": "",
            "SERVER_SOFTWARE": "refork",
            "wsgi.version": (1, 0),
            "wsgi.errors": sys.stderr,
            "wsgi.multithread": multithread,
            "wsgi.multiprocess": True,
            "wsgi.run_once": False,
            "wsgi.file_wrapper": FileWrapper,
            "wsgi.input_terminated": True,
        }

    def serve_waiting(self) -> bool:
        """Serve the requests that are there, without waiting. False once no more can come."""
        receive, buffers = self._channel.recvmsg_into, [self._buffer]
        self._cpu_clock = thread_time_ns()
        for _ in _BATCH:
            try:
                size, ancillary, flags, _address = receive(buffers, DESCRIPTOR_SPACE, RECEIVE_FLAGS)
                if not size:
                    return False
                self._serve(size, ancillary, flags)
            except BlockingIOError:
                break
            except TooLongError as error:
                self._process.orders.log_error(error)
            except OSError:
                self._process.exit_if_forked_by_app()
                return False
        return True

    def _serve(self, size: int, ancillary: list[tuple[int, int, bytes]], flags: int) -> None:
        started, gc_time = monotonic_ns(), GC_CLOCK.nanoseconds
        buffer = self._buffer
        kind, _, _, request, _, length, _, _ = _unpack(buffer)
        if kind != REQUEST:
            return
        body_at = _STRINGS_AT + length
        response = Response(self._channel, self._flow, request)
        upload = wire.open_upload(ancillary) if ancillary else None

        environ = self._template.copy()
        strings = iter(buffer[_STRINGS_AT:body_at].decode("latin-1").split("\0"))
        environ.update(zip(strings, strings))  # noqa: B905 (a keyword makes zip slow to call)
        environ["wsgi.input"] = upload or BytesIO(buffer[body_at:size])
        environ["RAW_URI"] = environ["REQUEST_URI"]
        environ["wsgi.url_scheme"] = environ["REQUEST_SCHEME"]
        environ["wsgi.early_hints"] = response.early_hints
        environ["refork.extend_deadline"] = response.extend_deadline
        environ["refork.queue_time"] = int(environ["REFORK_QUEUE_TIME"]) / 1e6
        path = environ["PATH_INFO"]
        if "%" in path or path == "*" or self._script_name:
            self._set_path(environ, path)
        hijack = None
        if "HTTP_UPGRADE" in environ:
            environ["gunicorn.socket"] = ClientSocket(hijack := Hijack(response))

        self.running = request, environ
        body = None
        try:
            if flags & _TRUNCATED:
                raise ReforkError("the worker has no descriptor left for the request's body")
            body = self._app(environ, response.start_response)
            response.send_body(body)
        except BaseException as error:
            response.fail()
            # After a hijack, StopIteration tells gunicorn to send nothing more.
            if not (response.ended and isinstance(error, StopIteration)):
                self._log(error, request)
        if hijack:
            self._process.exit_if_forked_by_app()
            hijack.close()
        if upload or self._has_hook or hasattr(body, "close"):
            self._clean_up(request, response, environ, body, upload)
        self.running = None

        wall = (monotonic_ns() - started) // 1000
        if wall < _NEVER_WAITED_MICROS:
            self._cpu_clock += wall * 1000
            response.end(DONE, wall, wall)
            return
        # One reading of the CPU clock, which is a system call, serves this request and the next.
        before, self._cpu_clock = self._cpu_clock, thread_time_ns()
        wall = min(wall, MAX_NUMBER)
        if GC_CLOCK.nanoseconds > gc_time:
            response.report_gc_time(min((GC_CLOCK.nanoseconds - gc_time) // 1000, wall))
        response.end(DONE, min(max(self._cpu_clock - before, 0) // 1000, wall), wall)

    def _set_path(self, environ: Environ, raw: str) -> None:
        # PEP 3333 has no place for the asterisk of `OPTIONS *`. REQUEST_URI keeps it.
        path = "" if raw == "*" else unquote(raw, "latin-1")
        if f"{path}/".startswith(f"{self._script_name}/"):
            path = path.removeprefix(self._script_name)
        environ["SCRIPT_NAME"] = self._script_name
        environ["PATH_INFO"] = path

    def _clean_up(
        self, request: int, response: Response, environ: Environ, body: Any, upload: BinaryIO | None
    ) -> None:
        """Work that the client need not wait for."""
        process = self._process
        process.exit_if_forked_by_app()
        try:
            response.end(0)
        except TooLongError as error:
            self._log(error, request)
        finally:
            try:
                if hasattr(body, "close"):
                    body.close()
            except BaseException as error:
                self._log(error, request)
            process.hooks.run_or_log("after_request_complete", process.identity, environ)
            if upload:
                upload.close()

    def _log(self, error: BaseException, request: int) -> None:
        self._process.exit_if_forked_by_app(error)
        if not isinstance(error, ClientGoneError):
            self._process.orders.log_error(error, request=request)
