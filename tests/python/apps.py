"""Starts the apps in tests/apps/python, each from a copy in its server's directory."""

from textwrap import dedent

from harness import APPS, Server, runtimes
from harness.server import merge


def start(name, config=None, *, files=None, runtime=runtimes.PYTHON, **options):
    files = {path: dedent(text) for path, text in (files or {}).items()}
    files[f"{name}.py"] = (APPS / "python" / f"{name}.py").read_text()
    hooks = {"hooks": "hooks.py"} if "hooks.py" in files else {}
    config = merge({"workers": 1, "refork": {"probation": "100ms"}, **hooks}, config or {})
    return Server(f"{name}:application", config, runtime=runtime, files=files, **options)


def probe(config=None, *, boot=None, hooks=None, **options):
    """A server whose workers run the code that `run` sends them."""
    files = {"boot.py": boot, "hooks.py": hooks}
    return start("probe", config, files={k: v for k, v in files.items() if v}, **options)


def run(server, code):
    response = server.post("/", dedent(code).encode())
    assert response.status == 200, response
    return response.json()


def seen_by_new_workers(server):
    """Promotes the only worker. Returns what boot.py's `in_new_worker()` gives in each of two
    forks of the new mold, one after the other."""
    server.command("promote")
    first = run(server, "result = in_new_worker()")
    server.command("kill", 0)
    return [first, run(server, "result = in_new_worker()")]


def findings(server, kind):
    return [each for each in server.status()["findings"] if each["kind"] == kind]


def lines(server, name):
    """Of a file that the app appends to."""
    path = server.directory / name
    return path.read_text().splitlines() if path.exists() else []
