"""Starts the apps in tests/apps/python, each from a copy in its server's directory."""

from collections.abc import Mapping
from textwrap import dedent
from typing import Any

from . import APPS, Runtime, Server, runtimes
from .server import Json, merge


def start(
    name: str,
    config: Mapping[str, Any] | None = None,
    *,
    files: Mapping[str, str] | None = None,
    runtime: Runtime = runtimes.PYTHON,
    **options: Any,
) -> Server:
    sources = {path: dedent(text) for path, text in (files or {}).items()}
    sources[f"{name}.py"] = (APPS / "python" / f"{name}.py").read_text()
    hooks = {"hooks": "hooks.py"} if "hooks.py" in sources else {}
    config = merge({"workers": 1, "refork": {"probation": "100ms"}, **hooks}, config or {})
    return Server(f"{name}:application", config, runtime=runtime, files=sources, **options)


def probe(
    config: Mapping[str, Any] | None = None,
    *,
    boot: str | None = None,
    hooks: str | None = None,
    **options: Any,
) -> Server:
    """A server whose workers run the code that `run` sends them."""
    files = {"boot.py": boot, "hooks.py": hooks}
    return start("probe", config, files={k: v for k, v in files.items() if v}, **options)


def run(server: Server, code: str) -> Any:
    response = server.post("/", dedent(code).encode())
    assert response.status == 200, response
    return response.json()


def seen_by_new_workers(server: Server) -> list[Any]:
    """Promotes the only worker. Returns what boot.py's `in_new_worker()` gives in each of two
    forks of the new mold, one after the other."""
    server.command("promote")
    first = run(server, "result = in_new_worker()")
    server.command("kill", 0)
    return [first, run(server, "result = in_new_worker()")]


def findings(server: Server, kind: str) -> list[Json]:
    return [each for each in server.status()["findings"] if each["kind"] == kind]


def lines(server: Server, name: str) -> list[str]:
    """Of a file that the app appends to."""
    path = server.directory / name
    return path.read_text().splitlines() if path.exists() else []
