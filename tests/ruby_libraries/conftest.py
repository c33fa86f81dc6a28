import pytest

from support.mocks.http import Echo
from support.mocks.memcached import Memcached


@pytest.fixture
def echo():
    with Echo() as mock:
        yield mock


@pytest.fixture
def memcached():
    with Memcached() as service:
        yield service
