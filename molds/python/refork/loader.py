"""Finds the WSGI or ASGI app that `module:callable` names."""

import ast
import sys
from collections.abc import Callable
from difflib import get_close_matches
from inspect import (
    isclass,
    iscoroutine,
    iscoroutinefunction,
    isfunction,
    ismethod,
    signature,
    unwrap,
)
from pathlib import Path
from types import ModuleType
from typing import Any

from refork.errors import ReforkError

_FORMS = "module, module:name, module:name.attribute or module:factory(literal, ...)"
_ARGUMENTS = {"wsgi": ("environ", "start_response"), "asgi": ("scope", "receive", "send")}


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

    is_script = module_name.endswith(".wsgi") and Path(module_name).is_file()
    found = _run_script(Path(module_name).absolute()) if is_script else _import(module_name)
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


def is_asgi(app: Any, interface: str) -> bool:
    if interface in _ARGUMENTS:
        if not _takes(app, len(arguments := _ARGUMENTS[interface])):
            raise ReforkError(
                f"`interface` is {interface}, but the app does not take ({', '.join(arguments)})"
            )
        return interface == "asgi"
    # A wrapper that takes anything, and may be a plain function, leaves it to what it wraps.
    for each in (app, unwrap(app)):
        if _takes(each, 2) != _takes(each, 3):
            return _takes(each, 3)
        if iscoroutinefunction(_function_of(each)):
            return True
    return False


def _function_of(app: Any) -> Any:
    """What a call runs. `inspect` looks only at the class, and misses a `__call__` in a slot."""
    call = None if isclass(app) else getattr(app, "__call__", None)  # noqa: B004
    return call if ismethod(call) or isfunction(call) else app


def _is_factory(found: Callable[..., Any]) -> bool:
    return _takes(found, 0) and not (_takes(found, 2) or _takes(found, 3))


def _takes(function: Callable[..., Any], count: int) -> bool:
    try:
        # A decorator may add arguments of its own.
        signature(_function_of(function), follow_wrapped=False).bind(*range(count))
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


def _run_script(path: Path) -> object:
    # Named apart, since app.wsgi often imports an app.py beside it.
    module = ModuleType(path.name.replace(".", "_"))
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module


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
