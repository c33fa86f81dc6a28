import contextlib
from textwrap import dedent

import pytest

from support import APPS, Server, runtimes
from support.server import merge

LOOPS = (runtimes.PYTHON_OLDEST, runtimes.PYTHON_NEWEST, runtimes.PYTHON_UVLOOP)


@pytest.fixture(params=LOOPS, ids=str)
def each_loop(request):
    return request.param


@pytest.fixture
def probe():
    """Starts tests/apps/asgi/probe.py. Each other keyword is a Python file beside it."""

    def start(config=None, *, runtime=runtimes.PYTHON_UVLOOP, wait=True, **sources):
        files = {f"{name}.py": dedent(text) for name, text in sources.items()}
        files["probe.py"] = (APPS / "asgi/probe.py").read_text()
        hooks = {"hooks": "hooks.py"} if "hooks" in sources else {}
        config = merge({"workers": 1, "refork": {"probation": "0s"}, **hooks}, config or {})
        server = Server("probe:application", config, runtime=runtime, files=files, wait=wait)
        return servers.enter_context(server)

    with contextlib.ExitStack() as servers:
        yield start
