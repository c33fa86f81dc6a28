"""Lends the workers' event loop to the clients that cannot be made at import without one.

No loop runs while the app loads: `asyncio.run` would fail there, and so would Django's ORM.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, wraps
from importlib import import_module
from typing import Any

from refork.imports import no_longer_awaited, when_imported

_CLIENTS = {
    "aiohttp": ("ClientSession", "TCPConnector", "UnixConnector", "CookieJar", "DummyCookieJar"),
    "asyncpg": ("Pool",),
}


@contextmanager
def lending_loop(*, may_use_uvloop: bool) -> Iterator[None]:
    originals: dict[Any, Any] = {}

    def lend(names: tuple[str, ...], package: object) -> None:
        for cls in filter(None, (getattr(package, name, None) for name in names)):
            originals[cls] = cls.__init__
            cls.__init__ = _within_loop(cls.__init__, may_use_uvloop)

    for package, names in _CLIENTS.items():
        when_imported(package, partial(lend, names))
    try:
        yield
    except RuntimeError as error:
        if str(error) == "no running event loop" and sys.version_info >= (3, 11):
            error.add_note("No event loop runs while the app loads: do this in its lifespan.")
        raise
    finally:
        no_longer_awaited(*_CLIENTS)
        for cls, original in originals.items():
            if getattr(cls.__init__, "__wrapped__", None) is original:
                cls.__init__ = original


def _within_loop(initialize: Any, may_use_uvloop: bool) -> Any:
    @wraps(initialize)
    def lent(*arguments: Any, **keywords: Any) -> None:
        asyncio = sys.modules["asyncio"]
        running = asyncio._get_running_loop()
        asyncio._set_running_loop(running or import_module("refork.asgi.loops").get(may_use_uvloop))
        try:
            initialize(*arguments, **keywords)
        finally:
            asyncio._set_running_loop(running)

    return lent
