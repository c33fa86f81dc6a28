"""What holds for every adapter, shown with Sequel's."""

import pytest

from ruby.helpers import obstacles
from support import runtimes
from support.steps import promote


def start(serve, postgres, change="", lazily=False):
    connect = (
        f'require "sequel"; $database ||= Sequel.connect("{postgres.url}", test: false); {change}'
    )
    rackup = f"""
        connect = -> {{ {connect} }}
        {"" if lazily else "connect.call"}
        run ->(_) {{ $database || connect.call; [200, {{}}, [$database.get(42).to_s]] }}
    """
    server = serve("config.ru", {"workers": 1}, runtime=runtimes.RUBY, files={"config.ru": rackup})
    assert server.get().text == "42"
    return server


@pytest.mark.parametrize(
    "change",
    [
        'Sequel.send(:remove_const, :VERSION); Sequel.const_set(:VERSION, "99.0.0")',
        'def $database.disconnect = raise("planted")',
    ],
    ids=["unknown-version", "failure"],
)
def test_an_adapter_that_cannot_do_its_job_leaves_the_worker_unfit(serve, postgres, change):
    server = start(serve, postgres, change)
    assert "sequel" in obstacles(server)
    assert server.get().text == "42"


def test_an_adapter_that_fails_says_so_once(serve, postgres):
    change = "Refork::SequelAdapter.define_method(:before_fork) { raise 'planted' }"
    server = start(serve, postgres, change, lazily=True)
    for _ in range(2):
        assert str(postgres.port) in obstacles(server)
    [said] = [each for each in server.events() if "planted" in str(each)]
    assert "sequel" in said["message"]


def test_a_library_that_a_request_loads_gets_its_adapter(serve, postgres):
    server = start(serve, postgres, lazily=True)
    assert promote(server)["findings"] == []
    assert server.get().text == "42"
