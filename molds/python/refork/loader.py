"""Finds the WSGI or ASGI app that `module:callable` names."""

import ast
import sys
from collections.abc import Callable
from difflib import get_close_matches
from inspect import iscoroutine, iscoroutinefunction, signature, unwrap
from typing import Any

from refork.errors import ReforkError

_FORMS = "module, module:name, module:name.attribute or module:factory(literal, ...)"


def load_app(spec: str) -> Callable[..., Any]:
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
    if call or _is_factory(_callable(found, spec)):
        found = _callable(found, spec)(*arguments, **keywords)
    if iscoroutine(found):
        found.close()
        raise ReforkError(
            f"{spec} is an `async def` factory: make it a plain function, "
            "and do what it awaits in the app's lifespan"
        )
    if _takes(app := _callable(found, spec), 1) and not (_takes(app, 2) or _takes(app, 3)):
        raise ReforkError(
            f"{spec} takes one argument, and an app takes (environ, start_response) "
            "for WSGI, or (scope, receive, send) for ASGI 3"
        )
    return app


def is_asgi(app: Any) -> bool:
    """A wrapper may be a plain function that returns its app's coroutine."""
    if not (_takes(app, 2) and _takes(app, 3)):
        return _takes(app, 3)
    return any(
        iscoroutinefunction(each) or iscoroutinefunction(each.__call__)
        for each in (app, unwrap(app))
    )


def _is_factory(found: Callable[..., Any]) -> bool:
    return _takes(found, 0) and not (_takes(found, 2) or _takes(found, 3))


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        # A decorator may add arguments of its own.
        signature(function, follow_wrapped=False).bind(*range(count))
    except TypeError:
        return False
    except ValueError:  # Native code, which does not tell.
        pass
    return True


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
        raise ReforkError(f"{spec} is not an app: {type(found).__name__} is not callable")
    return found
