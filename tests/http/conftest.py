import contextlib

import pytest

from support.http_app import HttpServer


@pytest.fixture
def keep():
    """Closes what it is given after the test."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture
def start(keep):
    return lambda *args, **options: keep(HttpServer(*args, **options))


@pytest.fixture(scope="module")
def shared():
    """A server with the default limits, for tests that leave it as it was."""
    with HttpServer() as server:
        yield server
