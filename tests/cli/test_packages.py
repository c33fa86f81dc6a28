"""Each package, installed outside the checkout, serves an app through two generations."""

import fcntl
import os
import shutil
import subprocess
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest

from cli.project import RACK_APP, WSGI_APP
from support import CACHE, ROOT, Load, free_port, runtimes, wait_until
from support.paths import TARGET

# Compiling takes most of it.
pytestmark = pytest.mark.timeout(900)

CONFIG = {"refork.yml": "listen: 127.0.0.1:0\nworkers: 1\nrefork: {after: [3, 3, stop]}\n"}
RAILS = {
    "Gemfile": 'gem "railties"\ngem "actionpack"\ngem "refork"\n',
    "bin/rails": """\
APP_PATH = File.expand_path("../config/application", __dir__)
ENV["BUNDLE_GEMFILE"] ||= File.expand_path("../Gemfile", __dir__)
require "bundler/setup"
require "rails/commands"
""",
    "config/application.rb": """\
require "rails"
require "action_controller/railtie"
require "refork"

class Shop < Rails::Application
  config.eager_load = false
  routes.append { root to: ->(_) { [200, {}, [Refork.prevent_fork { Rails.env }]] } }
end
""",
    "config.ru": 'require_relative "config/application"\nrun Shop.initialize!\n',
}


@pytest.fixture(scope="module")
def build():
    """Runs a command that compiles, reusing the checkout's compiled dependencies."""
    with tempfile.TemporaryDirectory() as outputs:
        shared = {"CARGO_BUILD_BUILD_DIR": str(TARGET), "CARGO_TARGET_DIR": outputs}
        yield lambda *command: subprocess.run(
            command, env=os.environ | shared, cwd=outputs, check=True
        )


@pytest.fixture(scope="module")
def package(build, tmp_path_factory):
    dist = tmp_path_factory.mktemp("dist")
    build(ROOT / "scripts/package", "--debug", dist)
    return lambda pattern: next(dist.glob(pattern))


@pytest.fixture
def sources():
    """An empty directory of a fixed name, since cargo keeps what it builds under its source's."""
    directory = CACHE / "package-sources"
    with (CACHE / "package-sources.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        shutil.rmtree(directory, ignore_errors=True)
        directory.mkdir()
        yield directory


@pytest.fixture
def with_gem(project, package):
    home = project.root / "gems"
    project.env |= {"GEM_HOME": home, "PATH": f"{home}/bin:/usr/bin:/bin"}
    project.run("gem", "install", "--local", "--no-document", package("*.gem"))
    return project


def serve_two_generations(project, *command):
    """Returns the answer, which is the same in each generation."""
    server = project.start(*command)

    def has_rolled_twice():
        return all(worker["generation"] == 2 for worker in project.status()["workers"])

    with Load(project.status()["listen"][0], clients=1, pause=0.02) as load:
        wait_until(has_rolled_twice, "generation 2")
        load.wait_for(2)
    assert project.status()["pid"] == server.pid
    project.refork("stop")
    assert server.wait_for_exit() == 0
    (answer,) = {response.text for response in load.results.values()}
    return answer


def test_the_wheel_the_gem_and_the_tarball_hold_the_same_binary(package):
    with zipfile.ZipFile(package("*.whl")) as wheel:
        (name,) = (name for name in wheel.namelist() if name.endswith("scripts/refork"))
        expected = wheel.read(name)
    with (
        tarfile.open(package("*.gem")) as gem,
        tarfile.open(fileobj=gem.extractfile("data.tar.gz")) as data,
    ):
        assert data.extractfile("libexec/refork").read() == expected
    with tarfile.open(package("*.tar.gz")) as tarball:
        assert tarball.extractfile(f"{tarball.getnames()[0]}/bin/refork").read() == expected


def test_the_gem_serves_under_bundle_exec(with_gem):
    with_gem.write({**CONFIG, "config.ru": RACK_APP, "Gemfile": 'gem "rack"\ngem "refork"\n'})
    with_gem.run("bundle", "install", "--local")
    assert serve_two_generations(with_gem, "bundle", "exec", "refork", "serve") == "rack"


def test_rails_server_runs_the_gem(with_gem):
    with_gem.write(CONFIG | RAILS)
    with_gem.run("bundle", "install", "--local")
    command = ("ruby", "bin/rails", "server", "-u", "refork", "-e", "test")
    assert serve_two_generations(with_gem, *command) == "test"


def test_rack_3_runs_the_gem_on_the_address_that_was_typed(with_gem):
    with_gem.write({**CONFIG, "config.ru": RACK_APP})
    with_gem.env |= runtimes.RUBY_RACK3.env
    port = free_port()
    rackup = ("ruby", "-e", 'gem "refork"; require "rackup"; Rackup::Server.start', "--")
    with_gem.start(*rackup, "-s", "refork", "-p", str(port))
    assert with_gem.status()["listen"] == [f"127.0.0.1:{port}"]
    assert with_gem.get() == "rack"


def test_the_wheel_serves_with_its_own_virtualenv(project, package):
    virtualenv = project.root / "env"
    python = virtualenv / "bin/python"
    project.run(runtimes.PYTHON.interpreter, "-m", "venv", "--without-pip", virtualenv)
    pip = (runtimes.PYTHON.interpreter, "-m", "pip", "--python", python)
    project.run(*pip, "install", "--no-index", package("*.whl"))
    project.run(python, "-c", "import refork\nwith refork.prevent_fork(): pass")
    project.write({**CONFIG, "app.py": WSGI_APP})
    assert serve_two_generations(project, virtualenv / "bin/refork", "serve") == str(virtualenv)


def test_the_tarball_serves_and_has_man_pages_and_completions(project, package):
    project.run("tar", "-xf", package("*.tar.gz"), "--strip-components=1", "-C", project.root)
    share = project.root / "share"
    assert r"refork\-after" in (share / "man/man1/refork-serve.1").read_text()
    assert r"refork\-serve(1)" in (share / "man/man1/refork.1").read_text()
    complete = (
        'source "$0"; COMP_WORDS=(refork pro) COMP_CWORD=1; _refork refork pro; echo $COMPREPLY'
    )
    assert (
        project.run("bash", "-c", complete, share / "bash-completion/completions/refork").stdout
        == "promote\n"
    )
    project.write({**CONFIG, "config.ru": RACK_APP})
    assert serve_two_generations(project, project.root / "bin/refork", "serve") == "rack"


def test_the_build_refuses_other_systems_than_linux(project, build):
    build("rustc", "--edition", "2024", ROOT / "build.rs", "-o", project.root / "build")
    project.env["CARGO_CFG_TARGET_OS"] = "macos"
    assert "cargo::error=refork runs only on Linux" in project.run(project.root / "build").stdout


def test_the_crate_installs_and_serves(project, package, build, sources):
    # With new times, so that cargo sees the change from the last run.
    project.run("tar", "-xmf", package("*.crate"), "--strip-components=1", "-C", sources)
    build("cargo", "install", "--debug", "--locked", "--root", project.root, "--path", sources)
    project.write({**CONFIG, "config.ru": RACK_APP})
    assert serve_two_generations(project, project.root / "bin/refork", "serve") == "rack"


def test_a_rust_app_serves_without_the_terminal_tools(project, build):
    install = ("cargo", "install", "--debug", "--locked", "--root", project.root, "--path", ROOT)
    build(*install, "--no-default-features", "--example", "hello")
    program = project.root / "bin/hello"
    project.write(CONFIG)
    server = project.start(program, "serve")
    wait_until(lambda: project.get().startswith("Hello from generation 2"), "generation 2")
    project.run(program, "stop")
    assert server.wait_for_exit() == 0
    assert "tune" not in project.run(program, "--help").stdout


def test_cargo_installs_from_git_and_serves(project, build, sources):
    # A repository of the working tree, so that changes are tested before they are committed.
    git = ("git", "-c", "user.name=test", "-c", "user.email=test@localhost")
    git += (f"--git-dir={sources}/.git", f"--work-tree={ROOT}")
    project.run("git", "init", sources)
    project.run(*git, "add", "--all", cwd=ROOT)
    project.run(*git, "commit", "--message", "Everything", cwd=ROOT)
    url = Path(sources).as_uri()
    build("cargo", "install", "--debug", "--locked", "--root", project.root, "--git", url, "refork")
    project.write({**CONFIG, "app.py": WSGI_APP})
    assert serve_two_generations(project, project.root / "bin/refork", "serve")
