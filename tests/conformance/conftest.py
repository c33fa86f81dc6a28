"""Every test here runs on every subject. See tests/apps/conformance/README.md for the app."""

import contextlib

import pytest

from support.conformance import SUBJECTS, AppServer


@pytest.fixture(scope="package", params=SUBJECTS, ids=str)
def subject(request):
    return request.param


@pytest.fixture(scope="package")
def shared(subject):
    config = {"workers": 1, "limits": {"response_buffer": "1MiB"}}
    with AppServer(subject, config) as server:
        yield server


@pytest.fixture
def server(shared):
    """One worker, which a test may replace or promote but must leave healthy."""
    shared.wait_for_rest()
    return shared


@pytest.fixture
def start(subject):
    """Starts a server of the test's own, with one worker unless told otherwise."""
    with contextlib.ExitStack() as servers:
        yield lambda config=None, **options: servers.enter_context(
            AppServer(subject, {"workers": 1, **(config or {})}, **options)
        )
