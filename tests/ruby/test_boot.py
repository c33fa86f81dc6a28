"""Loading Bundler, the hooks file and the app."""

import pytest

from ruby.helpers import HELLO, OLDEST_AND_NEWEST, boot_failure, words
from support import runtimes, wait_until

LOADED_GEMS = "run ->(_) { [200, {}, [Gem.loaded_specs.values.map(&:full_name).join(' ')]] }\n"


def local_gem(name, version, source=""):
    """Files of a gem in the folder `name`."""
    spec = f'Gem::Specification.new("{name}", "{version}") {{ _1.summary = _1.author = "test" }}'
    return {f"{name}/{name}.gemspec": spec, f"{name}/lib/{name}.rb": source}


@pytest.mark.parametrize("runtime", OLDEST_AND_NEWEST, ids=str)
def test_a_bundle_may_pin_any_default_gem(serve, runtime):
    pinned = ("io-wait", "json", "logger", "timeout")
    files = {
        "Gemfile": "".join(f'gem "{name}", path: "{name}"\n' for name in pinned),
        "config.ru": LOADED_GEMS,
    }
    if runtime == runtimes.RUBY:
        files["Gemfile"] += 'gem "rack"\n'
    for name in pinned:
        files |= local_gem(name, "99.0")
    loaded = serve("config.ru", {"workers": 1}, runtime=runtime, files=files).get().text.split()
    assert {f"{name}-99.0" for name in pinned} <= set(loaded)


def test_bundle_gemfile_names_another_gemfile(serve):
    files = {"gems/other.rb": 'gem "rack"\ngem "sinatra"\n', "config.ru": LOADED_GEMS}
    config = {"workers": 1, "env": {"BUNDLE_GEMFILE": "gems/other.rb"}}
    assert "sinatra-" in serve("config.ru", config, runtime=runtimes.RUBY, files=files).get().text


@pytest.mark.parametrize(
    ("gemfile", "config", "expected"),
    [
        ('gem "rack"\ngem "absent-gem"', {}, ["absent-gem", "bundle install"]),
        ("gem 'rack", {}, ["Gemfile"]),
        ('gem "tilt"', {}, ['add `gem "rack"` to the Gemfile']),
        ('gem "rack"', {"fibers": 2}, ['add `gem "async"` to the Gemfile']),
    ],
    ids=["missing-gem", "bad-gemfile", "no-rack", "no-async"],
)
def test_a_bundle_that_falls_short_says_how(serve, gemfile, config, expected):
    failure = boot_failure(serve, config=config, files={"Gemfile": gemfile, "config.ru": HELLO})
    assert all(text in failure for text in expected), failure


@pytest.mark.parametrize("runtime", OLDEST_AND_NEWEST, ids=str)
def test_a_boot_failure_shows_the_apps_frames_and_causes_only(serve, runtime):
    files = {
        "config.ru": 'require_relative "shop"\n',
        "shop.rb": 'begin\n  ENV.fetch("UNSET_KEY")\nrescue KeyError\n  raise "no shop"\nend\n',
    }
    failure = boot_failure(serve, runtime=runtime, files=files)
    for text in ("RuntimeError: no shop", "shop.rb:4", "config.ru:1", "Caused by KeyError"):
        assert text in failure
    assert "(refork)" not in failure
    assert "-e:" not in failure


@pytest.mark.parametrize(
    ("rackup", "expected"),
    [
        ("run ->(_) {", "SyntaxError"),
        ("run Object.new", "no `call` method"),
        ("abort 'no secret key'", "no secret key"),
        (r'raise "bad \xFF\0 bytes"', "bad ?  bytes"),
    ],
    ids=["syntax", "not-an-app", "abort", "bad-bytes"],
)
def test_a_bad_rackup_file_says_why(serve, rackup, expected):
    assert expected in boot_failure(serve, files={"config.ru": rackup})


@pytest.mark.parametrize(
    ("hooks", "expected"),
    [
        ("\nafter_woker_fork { }", "hooks.rb:2: there is no hook named after_woker_fork. Did you"),
        ("on_worker_boot { }", "Did you mean after_worker_fork?"),
        ("after_worker_exit { }", "The monitor runs no Ruby"),
        ("worker_processes 4", "Settings go in refork.yml"),
        ("def before_fork(server) = nil", "write `before_fork do ... end`"),
        ("before_fork", "before_fork needs a block"),
    ],
    ids=["misspelt", "pumas", "monitors", "setting", "method", "no-block"],
)
def test_a_mistake_in_the_hooks_file_is_named(serve, hooks, expected):
    files = {"config.ru": HELLO, "hooks.rb": hooks}
    assert expected in boot_failure(serve, config={"hooks": "hooks.rb"}, files=files)


def test_a_request_failure_is_logged_with_the_apps_frames_only(serve):
    files = {"config.ru": '\nrun ->(_) { raise NotImplementedError, "planted" }\n'}
    server = serve("config.ru", {"workers": 1}, runtime=runtimes.RUBY, files=files)
    response = server.get()
    assert response.status == 500
    assert "planted" not in response.text
    logged = words(wait_until(lambda: server.events("app"), "the log")[0])
    assert "NotImplementedError: planted" in logged
    assert "config.ru:2" in logged
    assert "(refork)" not in logged
