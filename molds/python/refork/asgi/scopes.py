"""Makes a request's scope of its strings. This is the hot path too."""

import os
from collections.abc import Callable
from typing import Any
from urllib.parse import quote, unquote

from refork.orders import Order

Scope = dict[str, Any]

# In the `status` of a request.
WEBSOCKET, _WARM_UP = 1, 2
# From 2.4 on, frameworks expect `send` to raise when the client has gone, and listen no more.
_HTTP_VERSION = {"version": "3.0", "spec_version": "2.3"}
_WEBSOCKET_VERSION = {"version": "3.0", "spec_version": "2.5"}
# In each template, so that a scope never has to grow.
_SET_LATER = ("path", "raw_path", "query_string", "client", "headers", "state", "extensions")
_MOST_TEMPLATES = 64


class Scopes:
    def __init__(self, extend_deadline: Callable[[float], None], boot: Order) -> None:
        """`extend_deadline` is a plain function, since an app may copy its scope deeply."""
        self._extend_deadline = extend_deadline
        self._has_pathsend = bool(boot.number("pathsend"))
        self._is_always_taken_off = bool(boot.text("root_path"))
        self._root_path = boot.text("root_path") or os.environ.get("SCRIPT_NAME", "").rstrip("/")
        # By a request's first string, which most requests have in common.
        self._templates: dict[bytes, Scope] = {}

    def make(self, strings: bytes, traits: int, waited: int, state: dict[str, Any]) -> Scope:
        common, raw_path, query, client, port, *fields = strings.split(b"\0")
        scope = (self._templates.get(common) or self._template(common)).copy()
        path = raw_path.decode("utf-8", "replace")
        scope["path"] = unquote(path) if "%" in path else path
        scope["raw_path"] = raw_path
        scope["query_string"] = query
        scope["client"] = client.decode(), int(port)
        pairs = iter(fields)
        scope["headers"] = list(zip(pairs, pairs))  # noqa: B905 (a keyword makes zip slow to call)
        scope["state"] = state.copy()
        scope["extensions"] = {"http.response.early_hint": {}}
        if self._has_pathsend:
            scope["extensions"]["http.response.pathsend"] = {}
        scope["refork.queue_time"] = waited / 1e6
        if self._root_path:
            self._mount(scope)
        if traits:
            _add_traits(scope, traits)
        return scope

    def _template(self, common: bytes) -> Scope:
        method, version, scheme, *server = common.decode().split(" ")
        template = {
            "type": "http",
            "asgi": _HTTP_VERSION,
            "method": method,
            "http_version": version,
            "scheme": scheme,
            "server": (server[0], int(server[1])) if server else None,
            "root_path": self._root_path,
            **dict.fromkeys(_SET_LATER),
            "refork.queue_time": 0.0,
            "refork.extend_deadline": self._extend_deadline,
        }
        if len(self._templates) >= _MOST_TEMPLATES:
            self._templates.clear()
        self._templates[common] = template
        return template

    def _mount(self, scope: Scope) -> None:
        """ASGI's path includes the root path, which a proxy may have taken off."""
        if self._is_always_taken_off:
            scope["path"] = self._root_path + scope["path"]
            scope["raw_path"] = self._root_path.encode() + scope["raw_path"]
        elif scope["path"] != "*" and not f"{scope['path']}/".startswith(f"{self._root_path}/"):
            scope["path"] = self._root_path + scope["path"]
            scope["raw_path"] = quote(self._root_path).encode() + scope["raw_path"]


def _add_traits(scope: Scope, traits: int) -> None:
    if traits & _WARM_UP:
        scope["refork.warmup"] = True
    if traits & WEBSOCKET:
        del scope["method"]
        offers = (value for name, value in scope["headers"] if name == b"sec-websocket-protocol")
        scope.update(
            type="websocket",
            asgi=_WEBSOCKET_VERSION,
            scheme="wss" if scope["scheme"] == "https" else "ws",
            subprotocols=b",".join(offers).decode("latin-1").replace(",", " ").split(),
            extensions={"websocket.http.response": {}},
        )
