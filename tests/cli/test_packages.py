"""Each package, installed outside the checkout, serves an app through two generations."""

import fcntl
import json
import os
import re
import shutil
import subprocess
import sysconfig
import tarfile
import tempfile
import zipfile
from functools import partial
from pathlib import Path

import pytest

from cli.project import RACK_APP, WSGI_APP
from support import CACHE, ROOT, Load, free_port, runtimes, wait_until
from support.paths import TARGET

# Compiling takes most of it.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(1200)]

GEM, WHEEL = "*-linux-gnu.gem", "*-manylinux_2_28_*.whl"
PYTHON_CALLS = "import refork\nwith refork.prevent_fork(): refork.no_longer_fork_safe()"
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
    build(ROOT / "scripts/package", dist)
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
    project.run("gem", "install", "--local", "--no-document", package(GEM))
    return project


def new_virtualenv(project):
    """Returns the directory of its programs. It also sees the tests' packages, pip among them."""
    virtualenv = project.root / "env"
    project.run(runtimes.PYTHON.interpreter, "-m", "venv", "--without-pip", virtualenv)
    (packages,) = virtualenv.glob("lib/*/site-packages")
    (packages / "tests.pth").write_text(sysconfig.get_path("purelib"))
    return virtualenv / "bin"


def install_wheel(project, wheel):
    programs = new_virtualenv(project)
    project.run(programs / "python", "-m", "pip", "install", "--no-index", wheel)
    return programs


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
    with zipfile.ZipFile(package(WHEEL)) as wheel:
        (name,) = (name for name in wheel.namelist() if name.endswith("scripts/refork"))
        expected = wheel.read(name)
    with (
        tarfile.open(package(GEM)) as gem,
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
    assert list((with_gem.directory / "tmp/pids").iterdir()) == []


def test_rack_3_runs_the_gem_on_the_address_that_was_typed(with_gem):
    with_gem.write({**CONFIG, "config.ru": RACK_APP})
    with_gem.env |= runtimes.RUBY_RACK3.env
    port = free_port()
    rackup = ("ruby", "-e", 'gem "refork"; require "rackup"; Rackup::Server.start', "--")
    with_gem.start(*rackup, "-s", "refork", "-p", str(port))
    assert with_gem.status()["listen"] == [f"127.0.0.1:{port}"]
    assert with_gem.get() == "rack"


def test_the_wheel_serves_with_its_own_virtualenv(project, package):
    programs = install_wheel(project, package(WHEEL))
    project.run(programs / "python", "-c", PYTHON_CALLS)
    project.write({**CONFIG, "app.py": WSGI_APP})
    assert serve_two_generations(project, programs / "refork", "serve") == str(programs.parent)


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


def test_the_binary_runs_on_glibc_2_28(project, package):
    project.run("tar", "-xf", package("*.tar.gz"), "--strip-components=1", "-C", project.root)
    (loader,) = CACHE.glob("glibc-2.28/*/sysroot/lib64/ld-2.28.so")
    project.write({**CONFIG, "app.py": WSGI_APP})
    command = (loader, "--library-path", loader.parent, project.root / "bin/refork", "serve")
    assert serve_two_generations(project, *command)


def test_the_gem_for_glibc_does_not_claim_musl(project, package):
    script = """
        gem = Gem::Package.new(ARGV[0]).spec.platform
        print %w[linux linux-musl].map { gem === Gem::Platform.new("#{gem.cpu}-#{_1}") }
    """
    result = project.run(
        CACHE / "ruby-3.4/bin/ruby", "-rrubygems/package", "-e", script, package(GEM)
    )
    assert result.stdout == "[true, false]"


def test_the_plain_gem_and_the_pure_wheel_define_the_calls_and_explain_themselves(project, package):
    project.env["GEM_HOME"] = project.root / "gems"
    project.run("gem", "install", "--local", "--no-document", package("*[0-9].gem"))
    project.run("ruby", "-rrefork", "-e", "Refork.prevent_fork { Refork.no_longer_fork_safe! }")
    programs = install_wheel(project, package("*-py3-none-any.whl"))
    project.run(programs / "python", "-c", PYTHON_CALLS)
    for program in (project.root / "gems/bin/refork", programs / "refork"):
        result = project.run(program, "serve", check=False)
        assert (result.returncode, "has no server" in result.stderr) == (1, True)


def follow_the_readme(project, framework, package):
    """Runs its steps for a framework, and then shows that the last of them reforks."""
    readme = (ROOT / "README.md").read_text()
    [steps] = re.findall(rf"```sh\n# {framework}\n(.*?)```", readme, re.S)
    *before, serve = (line.partition("  #")[0].strip() for line in steps.splitlines())
    # A refork of two workers may take more than it wins, and is then left out.
    project.env |= {"DIST": package.parent, "WEB_CONCURRENCY": "4"}
    project.run("sh", "-ec", "\n".join(before))
    server = project.start("sh", "-c", f"exec {serve} --listen 127.0.0.1:0")
    with Load(project.status()["listen"][0], "/", clients=2) as load:
        wait_until(lambda: project.status()["generation"], "a refork")
        load.wait_for(10)
    assert "does not read" not in server.output()
    return server


@pytest.mark.parametrize("platforms", [["ruby"], ["arm64-darwin-23", "ruby", "x86_64-linux"]])
@pytest.mark.parametrize("ruby", [Path("/usr"), CACHE / "ruby-3.4"], ids=["3.1", "3.4"])
def test_the_readme_installs_the_server_whatever_is_locked(project, package, ruby, platforms):
    home = project.root / "gems"
    lockfile = "".join(["GEM\n  specs:\n\nPLATFORMS\n", *(f"  {it}\n" for it in platforms)])
    # conda-forge's Ruby has a gemrc that overrides GEM_HOME.
    project.write({"Gemfile": "", "Gemfile.lock": lockfile, "gemrc": f"gemhome: {home}\n"})
    project.env |= {"GEM_HOME": home, "GEMRC": "gemrc", "DIST": package(GEM).parent}
    project.env["PATH"] = f"{home}/bin:{ruby}/bin:/usr/bin:/bin"
    steps = re.search(r"# Rails\n(.*?)bundle exec", (ROOT / "README.md").read_text(), re.S)[1]
    project.run("sh", "-ec", steps)
    assert project.run("bundle", "exec", "refork", "--version").stdout.startswith("refork ")


def test_a_new_rails_app_moves_in_by_the_readme(project, package):
    project.env |= {
        "GEM_HOME": project.root / "gems",
        "PATH": f"{project.root}/gems/bin:/usr/bin:/bin",
    }
    rails = ("ruby", "-e", 'load Gem.bin_path("railties", "rails")', "--")
    project.run(
        *rails, "new", ".", "--api", "--minimal", "--skip-listen", "--skip-bundle", "--skip-git"
    )
    gemfile = project.directory / "Gemfile"
    # Debian does not package it.
    gemfile.write_text(re.sub(r".*(byebug|tzinfo-data).*", "", gemfile.read_text()))
    project.write(
        {"config/routes.rb": "Rails.application.routes.draw { root to: proc { [200, {}, []] } }"}
    )
    server = follow_the_readme(project, "Rails", package(GEM))
    assert "environment is production" in server.output()
    assert "threads: 5" in (project.directory / "refork.yml").read_text()


def test_a_new_django_project_moves_in_by_the_readme(project, package):
    project.env["PATH"] = f"{new_virtualenv(project)}:/usr/bin:/bin"
    project.run("python", "-m", "django", "startproject", "shop", ".")
    project.write({"gunicorn.conf.py": 'wsgi_app = "shop.wsgi"\nworkers = 4\nthreads = 2\n'})
    server = follow_the_readme(project, "Django", package(WHEEL))
    assert "shop.settings with DEBUG on" in server.output()


def test_the_dockerfiles_steps_work_with_the_gem_in_vendor_cache(project, package):
    """With no Docker, each stage is a directory, and this machine has the base image's programs."""
    project.write(
        {**CONFIG, "config.ru": RACK_APP, "Gemfile": 'gem "refork"\n', "vendor/cache/.keep": ""}
    )
    for pattern in (GEM, "*[0-9].gem"):
        shutil.copy(package(pattern), project.directory / "vendor/cache")
    project.env |= {
        "GEM_HOME": project.root / "gems",
        "PATH": f"{CACHE}/ruby-3.4/bin:/usr/bin:/bin",
    }
    project.env |= runtimes.RUBY_RACK3.env
    project.run("bundle", "install", "--local")
    shutil.rmtree(project.root / "gems")
    context, stages = project.directory, []
    for line in (ROOT / "examples/docker/Dockerfile").read_text().splitlines():
        match [word for word in line.split() if not word.startswith("--chown")]:
            case ["FROM", *_]:
                project.directory = project.root / f"stage-{len(stages)}"
                project.directory.mkdir()
                stages.append(project.directory)
            case ["ENV", *pairs]:
                project.env |= dict(pair.split("=") for pair in pairs)
            case ["COPY", "--from=gems", source, target]:
                shutil.copytree(
                    stages[0] / source.removeprefix("/app/"), project.directory / target
                )
            case ["COPY", *sources, target]:
                for source in (context / name for name in sources):
                    copy = (
                        shutil.copy
                        if source.is_file()
                        else partial(shutil.copytree, dirs_exist_ok=True)
                    )
                    copy(source, project.directory / target)
            case ["RUN", "bundle", *arguments]:
                project.run("bundle", *arguments)
            case ["CMD", *words]:
                command = json.loads("".join(words))
    assert serve_two_generations(project, *command) == "rack"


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
