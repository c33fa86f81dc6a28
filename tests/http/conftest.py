import contextlib

import pytest

from support.http_app import HttpServer


@pytest.fixture
def keep():
    """Closes what it is given after the test."""
    with contextlib.ExitStack() as stack:
        yield stack.enter_context


@pytest.fixture(scope="module", params=[False, True], ids=["plain", "tls"])
def secure(request):
    return request.param


@pytest.fixture
def start(keep, secure):
    return lambda *args, **options: keep(HttpServer(*args, secure=secure, **options))


@pytest.fixture
def start_plain(keep):
    """For a test that names its own listeners, puts a proxy in front, or is to get no handshake."""
    return lambda *args, **options: keep(HttpServer(*args, **options))


@pytest.fixture(scope="module")
def shared(secure):
    """A server with the default limits, for tests that leave it as it was."""
    with HttpServer(secure=secure) as server:
        yield server
