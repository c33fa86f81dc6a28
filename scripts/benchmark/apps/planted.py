"""The Wagtail site in the working directory, with one view that leaks and one that is slow."""

import time
from collections.abc import Iterable
from importlib import import_module
from typing import Any

_site = import_module("mysite.wsgi").application
_kept: list[bytearray] = []


def app(environ: dict[str, Any], start_response: object) -> Iterable[bytes]:
    if environ["PATH_INFO"] == "/search/":
        _kept.append(bytearray(b"x" * 1_000_000))
    elif environ["PATH_INFO"] == "/admin/users/":
        time.sleep(1.5)
    body: Iterable[bytes] = _site(environ, start_response)
    return body
