"""Serves an app that is one function, `handle(token)`, and reforks it."""

from textwrap import dedent

from support import Load, Server, runtimes
from support.server import merge
from support.steps import assert_promotion_refused, promote

APPLICATION = """
def application(environ, start_response):
    answer = handle(environ["PATH_INFO"][1:])
    start_response("200 OK", [])
    return [str(answer).encode()]
"""


def start(source, config=None, *, wrapper="", files=None, **env):
    """`wrapper` is code that runs once `application` is defined. There are no hooks."""
    code = "import os\n" + dedent(source) + APPLICATION + dedent(wrapper)
    defaults = {"workers": 2, "refork": {"probation": "100ms"}, "env": env}
    files = {"app.py": code, **(files or {})}
    config = merge(defaults, config or {})
    return Server("app:application", config, runtime=runtimes.PYTHON, files=files)


def ask(server, token):
    response = server.get(f"/{token}")
    assert response.status == 200, response
    return response.text


def echo(client, number):
    response = client.get(f"/{number}")
    assert (response.status, response.text) == (200, str(number)), response


def assert_clean(server):
    """Nothing stood in the way of a promotion, and neither the app nor an adapter failed."""
    findings = server.status()["findings"]
    assert not findings, findings
    _assert_no_failure(server)


def assert_clean_but_for_the_boot(server):
    """The monitor may warn of a connection that is open, or being made, as the boot ends."""
    findings = [each for each in server.status()["findings"] if each["kind"] != "boot_connection"]
    assert not findings, findings
    _assert_no_failure(server)


def _assert_no_failure(server):
    failures = server.events(level="error") + server.events("app")
    assert not failures, failures
    assert not server.output(), server.output()


def refork_under_load(server, generations=2, check=assert_clean):
    """Every request must get its own number back. Returns how many there were."""
    with Load(server.address, echo, pause=0.05) as load:
        for _ in range(generations):
            load.wait_for(20)
            # So that the promoted worker has used the library, whichever it is.
            server.wait_until(lambda status: all(each["requests"] for each in status["workers"]))
            promote(server)
        load.wait_for(20)
    check(server)
    return len(load.results)


def refuse_promotion(server):
    """Returns the findings, as text."""
    assert_promotion_refused(server)
    return str(server.status()["findings"])
