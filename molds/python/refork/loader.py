"""Finds the WSGI app that `module:callable` names."""

import ast
import sys
from collections.abc import Callable, Iterable
from difflib import get_close_matches
from inspect import iscoroutinefunction
from typing import Any

from refork.errors import ReforkError

App = Callable[[dict[str, Any], Callable[..., Any]], Iterable[bytes]]

_FORMS = "module, module:name, module:name.attribute or module:factory(literal, ...)"


def load_app(spec: str) -> App:
    module_name, _, expression = (part.strip() for part in spec.partition(":"))
    try:
        target = ast.parse(expression or "application", mode="eval").body
        call = target if isinstance(target, ast.Call) else None
        names = _dotted(call.func if call else target)
        arguments = [ast.literal_eval(node) for node in call.args] if call else []
        keywords = {str(k.arg): ast.literal_eval(k.value) for k in call.keywords} if call else {}
    except (SyntaxError, ValueError):
        raise ReforkError(f"cannot read the app {spec!r}: write {_FORMS}") from None

    found = _import(module_name)
    for depth, name in enumerate(names):
        found = _attribute(found, name, ".".join([module_name, *names[:depth]]))
    if call:
        found = _callable(found, spec)(*arguments, **keywords)
    app: App = _callable(found, spec)
    if iscoroutinefunction(app) or iscoroutinefunction(type(app).__call__):
        raise ReforkError(
            f"{spec} is an ASGI app, and refork serves WSGI: name a WSGI app, "
            "such as a Django project's wsgi:application"
        )
    return app


def _dotted(node: ast.expr) -> list[str]:
    if isinstance(node, ast.Name):
        return [node.id]
    if isinstance(node, ast.Attribute):
        return [*_dotted(node.value), node.attr]
    raise ValueError(node)


def _import(name: str) -> object:
    dotted = name.removeprefix("./").removesuffix(".py").replace("/", ".")
    if not dotted or dotted.startswith("."):
        raise ReforkError(f"{name!r} is not the name of a module: write {_FORMS}")
    try:
        # Unlike importlib.import_module, this adds no frame to the app's traceback.
        __import__(dotted)
    except ModuleNotFoundError as error:
        if not f"{dotted}.".startswith(f"{error.name}."):
            raise
        raise ReforkError(
            f"no module named {dotted!r} in {sys.path[0]} or on the path of {sys.executable}"
        ) from None
    return sys.modules[dotted]


def _attribute(owner: object, name: str, owner_name: str) -> object:
    try:
        return getattr(owner, name)
    except AttributeError:
        public = [known for known in dir(owner) if not known.startswith("_")]
        usual = [known for known in ("application", "app") if known in public]
        guesses = get_close_matches(name, public, n=1) or usual
        hint = f": did you mean {guesses[0]!r}?" if guesses else ""
        raise ReforkError(f"{owner_name} has no attribute {name!r}{hint}") from None


def _callable(found: object, spec: str) -> Callable[..., Any]:
    if not callable(found):
        raise ReforkError(f"{spec} is not a WSGI app: {type(found).__name__} is not callable")
    return found
