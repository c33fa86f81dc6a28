"""These test the monitor, so they serve the cheapest mold: the conformance app in Rust."""

import contextlib

import pytest

from support.conformance import RUST, AppServer


@pytest.fixture
def start():
    """Starts servers, with two workers unless told otherwise, and closes them after the test."""
    with contextlib.ExitStack() as servers:
        yield lambda config=None, subject=RUST, **options: servers.enter_context(
            AppServer(subject, config, **options)
        )


@pytest.fixture
def server(start):
    return start()
