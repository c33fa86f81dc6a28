"""Fixtures for every end-to-end test."""

import contextlib

import pytest

from support import MongoDB, Postgres, Redis, Server

LONGEST_FILES = (
    "test_real_stacks.py",
    "test_packages.py",
    "test_real_asgi.py",
    "test_real_apps.py",
)


@pytest.fixture
def serve():
    """Starts servers, with the arguments of `Server`, and closes them after the test."""
    with contextlib.ExitStack() as servers:
        yield lambda *args, **options: servers.enter_context(Server(*args, **options))


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as service:
        yield service


@pytest.fixture(scope="session")
def redis():
    with Redis() as service:
        yield service


@pytest.fixture(scope="module")
def mongodb():
    with MongoDB() as service:
        yield service


def pytest_collection_modifyitems(items):
    """The longest go first, so that the others run beside them."""
    items.sort(key=lambda item: item.path.name not in LONGEST_FILES)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped:
        report.outcome = "failed"
        report.longrepr = f"no test may be skipped or expected to fail: {report.longrepr}"
        vars(report).pop("wasxfail", None)
    if report.failed:
        report.sections += [(f"refork {each.pid}", each.logs()) for each in Server.open_servers]
    return report


def pytest_sessionfinish():
    for server in list(Server.open_servers):
        server.close()
