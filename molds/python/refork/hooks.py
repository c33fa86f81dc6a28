"""The hooks file, and the objects that hooks are given."""

import logging
import sys
from collections.abc import Callable, Coroutine
from difflib import get_close_matches
from inspect import iscoroutine, iscoroutinefunction, isfunction, signature
from pathlib import Path
from threading import Thread
from types import ModuleType
from typing import Any, NamedTuple

from refork import errors
from refork.errors import ReforkError
from refork.orders import Orders

_PARAMETERS = {
    "before_fork": ("server", "worker"),
    "after_mold_fork": ("server", "mold"),
    "after_worker_fork": ("server", "worker"),
    "after_worker_ready": ("server", "worker"),
    "after_request_complete": ("server", "worker", "environ"),
    "after_worker_timeout": ("server", "worker", "timeout_info"),
    "before_worker_exit": ("server", "worker"),
    "before_service_worker_ready": ("server", "service"),
    "before_service_worker_exit": ("server", "service"),
}
# For an ASGI app these may be `async def`, and then run on its event loop.
_AWAITABLE = (
    *("before_fork", "after_worker_fork", "after_worker_ready"),
    *("after_request_complete", "before_worker_exit"),
)
_OTHER_SERVERS_NAMES = {
    "after_fork": "after_worker_fork",
    "pre_fork": "before_fork",
    "post_fork": "after_worker_fork",
    "post_worker_init": "after_worker_ready",
    "post_request": "after_request_complete",
    "worker_abort": "after_worker_timeout",
    "worker_exit": "before_worker_exit",
}
# gunicorn's hooks that are never called here.
_NEVER_RUN = {
    **dict.fromkeys(("on_starting", "when_ready"), "after_mold_fork runs after the boot"),
    **dict.fromkeys(("child_exit", "worker_int"), "before_worker_exit runs in the worker"),
    **dict.fromkeys(("on_exit", "on_reload", "pre_exec"), "the monitor runs no Python"),
    "nworkers_changed": "see the log's scale event",
    "pre_request": "use a middleware",
    "ssl_context": "see the setting tls",
}
_MONITOR_EVENTS = {
    "after_monitor_ready": "ready",
    "after_worker_exit": "worker_exit",
    "after_worker_hard_timeout": "worker_exit",
}


class Identity(NamedTuple):
    """The `worker`, `mold` or `service` argument. Only a worker has an `nr`."""

    nr: int | None
    generation: int
    pid: int
    pool: str


class TimeoutInfo(NamedTuple):
    thread: Thread
    environ: dict[str, Any]
    backtrace: str


class Server:
    """The `server` argument."""

    def __init__(self, orders: Orders) -> None:
        # Not from getLogger, so that the app's logging config cannot disable it.
        self.logger = logging.Logger("refork")
        self.logger.addHandler(_MonitorLog(orders))


class _MonitorLog(logging.Handler):
    def __init__(self, orders: Orders) -> None:
        super().__init__()
        self._orders = orders

    def emit(self, record: logging.LogRecord) -> None:
        level = ("debug", "debug", "info", "warn", "error")[min(record.levelno // 10, 4)]
        error = record.exc_info[1] if record.exc_info else None
        backtrace = errors.backtrace(error) if error else None
        self._orders.report("log", level=level, message=record.getMessage(), backtrace=backtrace)


class Hooks:
    def __init__(self, orders: Orders, path: str) -> None:
        self._orders = orders
        self._server = Server(orders)
        self._path = Path(path).absolute()
        self._functions = _load(self._path, self._server.logger) if path else {}
        # Pitchfork gives this hook the server alone.
        self._short_before_fork = _accepts(self._functions.get("before_fork"), ("server",))
        # Set in an ASGI worker. A mold has nothing open on the loop, and skips such a hook.
        self.wait_for: Callable[[Coroutine[Any, Any, object]], object] | None = None

    def __contains__(self, name: str) -> bool:
        return name in self._functions

    def function(self, name: str) -> object:
        return self._functions.get(name)

    def refuse_coroutines(self) -> None:
        for name, function in self._functions.items():
            if iscoroutinefunction(function):
                raise ReforkError(f"{self._path}: {_plain_function(name)}")

    def call(self, name: str, *arguments: object) -> object:
        if name == "before_fork" and self._short_before_fork:
            arguments = ()
        function = self._functions.get(name)
        return function(self._server, *arguments) if function else None

    def run(self, name: str, *arguments: object) -> None:
        if iscoroutine(result := self.call(name, *arguments)):
            self.wait_for(result) if self.wait_for else result.close()

    def run_or_log(self, name: str, *arguments: object) -> None:
        try:
            self.run(name, *arguments)
        except BaseException as error:
            self._orders.log_error(error, name)


def _load(path: Path, logger: logging.Logger) -> dict[str, Callable[..., object]]:
    try:
        source = path.read_bytes()
    except OSError as error:
        raise ReforkError(f"cannot read the hooks file {path}: {error.strerror}") from None
    module = sys.modules["refork_hooks"] = ModuleType("refork_hooks")
    module.__file__ = str(path)
    exec(compile(source, path, "exec"), vars(module))

    defined: dict[str, Any] = dict(vars(module))
    for name, value in defined.items():
        if name in _PARAMETERS:
            problem = _wrong_signature(name, value)
        else:
            own = isfunction(value) and value.__module__ == module.__name__
            problem = _wrong_name(name) if own and not name.startswith("_") else None
        if problem:
            raise ReforkError(f"{path}: {problem}")
        if name in _NEVER_RUN and callable(value):
            logger.warning(f"{path}: refork never runs gunicorn's {name}: {_NEVER_RUN[name]}")
    return {name: value for name, value in defined.items() if name in _PARAMETERS}


def _accepts(function: Any, parameters: tuple[str, ...]) -> bool:
    try:
        signature(function).bind(*parameters)
    except TypeError:
        return False
    return True


def _wrong_signature(name: str, value: object) -> str | None:
    fits = _accepts(value, _PARAMETERS[name]) or (
        name == "before_fork" and _accepts(value, ("server",))
    )
    return (
        None
        if fits and (name in _AWAITABLE or not iscoroutinefunction(value))
        else _plain_function(name)
    )


def _plain_function(name: str) -> str:
    return f"{name} must be a plain function: `def {name}({', '.join(_PARAMETERS[name])})`"


def _wrong_name(name: str) -> str | None:
    if event := _MONITOR_EVENTS.get(name):
        return f"{name} is not a hook, as the monitor runs no Python: see the log's {event} event"
    close = get_close_matches(name, _PARAMETERS, n=1, cutoff=0.8)
    if guess := _OTHER_SERVERS_NAMES.get(name) or next(iter(close), None):
        return f"{name} is not a hook: did you mean {guess}? (If it is a helper, name it _{name}.)"
    return None
