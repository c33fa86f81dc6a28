"""A clean lineage boots only the code that is already running."""

import pytest

from support import runtimes

FILES = {
    # With no Gemfile.lock, Bundler writes one during the boot.
    "Gemfile": 'gem "rack"\n',
    "required.rb": "",
    "initializer.rb": "",
    "config.ru": (
        'require_relative "required"\n'
        'load "./initializer.rb"\n'
        "run ->(_) { [200, {}, [($leak = 'x' * 150_000_000).size.to_s]] }\n"
    ),
}


@pytest.fixture
def leaking(serve):
    config = {"workers": 1, "limits": {"mold_memory": "120MiB"}, "refork": {"probation": "0s"}}
    server = serve("config.ru", config, runtime=runtimes.RUBY, files=FILES)
    # Generation 0 is clean already.
    server.command("promote")
    assert server.get().status == 200
    server.wait_until(lambda status: status["workers"][0]["private_bytes"] > 140_000_000)
    return server


def test_unchanged_sources_boot_again(leaking):
    (leaking.directory / "Gemfile.lock").touch()
    leaking.command("promote", check=False)
    leaking.wait_until(lambda status: status["lineage"] == 1)


@pytest.mark.parametrize("name", ["required.rb", "initializer.rb", "Gemfile.lock"])
def test_a_changed_source_is_not_deployed_by_surprise(leaking, name):
    with (leaking.directory / name).open("a") as file:
        file.write("\n")
    leaking.command("promote", check=False)
    status = leaking.wait_until(lambda status: name in str(status["promotion"]) and status)
    assert status["lineage"] == 0
