import pytest

from cli.project import Project


@pytest.fixture
def project():
    with Project() as project:
        yield project
