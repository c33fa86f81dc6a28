"""Steps that the fork-safety tests share. They run on the Python mold's probe app."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from support import wait_until
from support.python_apps import run
from support.steps import open_gate


def refuse_promotion(server):
    """Asks for a promotion that must fail, and returns the reason that `status` gives."""
    before = server.status()
    assert server.command("promote", check=False).returncode != 0
    after = server.status()
    assert after["generation"] == before["generation"]
    assert after["mold"]["pid"] == before["mold"]["pid"]
    assert after["promotion"]["state"] == "blocked"
    return after["promotion"]["reason"]


def wait_at_gate(name):
    """Code for the app: say that it has arrived, and wait for `open_gate`."""
    return (
        f"open('arrived.{name}', 'w').close()\n"
        f"while not os.path.exists('gate.{name}'): __import__('time').sleep(0.01)\n"
    )


def wait_for_arrival(server, name):
    wait_until((server.directory / f"arrived.{name}").exists, f"the app to reach gate {name}")


@contextmanager
def running_request(server, name, code=""):
    """Keeps a worker busy during the block, so that other requests go to another."""
    with ThreadPoolExecutor(1) as background:
        request = background.submit(run, server, f"{code}\n{wait_at_gate(name)}")
        try:
            wait_for_arrival(server, name)
            yield
        finally:
            open_gate(server, name)
        request.result()
