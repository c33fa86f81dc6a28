"""Deploying new code, and failing to."""

import shutil
import signal
import venv

import pytest

from support import Load, runtimes, wait_until
from support.conformance import PYTHON, RUBY, RUST


class Releases:
    """A `current` symlink to numbered directories, as deploy tools keep."""

    def __init__(self, root):
        self.root, self.current = root, root / "current"
        self.config = {"directory": self.current, "env": {"STATE": str(root)}}

    def deploy(self, name, files=None):
        for path, text in {"RELEASE": name, **(files or {})}.items():
            (self.root / name / path).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name / path).write_text(text)
        (self.root / "next").symlink_to(name)
        (self.root / "next").rename(self.current)

    def prune(self, name):
        shutil.rmtree(self.root / name)


@pytest.fixture
def releases(tmp_path):
    releases = Releases(tmp_path)
    releases.deploy("1")
    return releases


@pytest.mark.parametrize("subject", [RUST, RUBY, PYTHON], ids=str)
def test_a_reload_follows_the_symlink_and_a_refork_does_not(start, releases, subject):
    server = start(releases.config, subject)
    with Load(server.address, lambda client, n: client.post(f"/?tag={n}"), pause=0.01) as load:
        releases.deploy("2")
        server.command("promote")
        assert server.facts()["release"] == "1"
        server.command("reload")
        facts, status = server.facts(), server.status()
        assert (facts["release"], facts["generation"]) == ("2", 0)
        assert (status["lineage"], status["directory"]) == (1, str(releases.root / "2"))
        releases.prune("1")
        server.command("promote")
        load.wait_for(10)
    assert server.facts()["release"] == "2"
    runs = [entry.detail for entry in server.journal("ran")]
    assert len(runs) == len(set(runs))


def test_a_reload_loads_the_new_releases_gems_even_under_bundle_exec(serve, releases):
    def deploy(version):
        files = {
            "Gemfile": f'gem "rack"\ngem "greeting", "{version}", path: "vendor"\n',
            "vendor/lib/greeting.rb": f'GREETING = "gem {version}"\n',
            "config.ru": 'require "greeting"\nrun ->(_env) { [200, {}, [GREETING]] }\n',
        }
        releases.deploy(version, files)

    deploy("2")
    config = {**releases.config, "refork": {"probation": "0s"}}
    options = {"prefix": ["bundle", "exec"], "cwd": releases.current}
    server = serve("config.ru", config, runtime=runtimes.RUBY, **options)
    assert server.get().text == "gem 2"
    deploy("3")
    releases.prune("2")
    server.command("reload")
    assert server.get().text == "gem 3"


def test_a_reload_uses_the_new_releases_virtualenv_though_the_old_is_active(serve, releases):
    def deploy(name):
        app = "import sys\ndef app(_, start):\n start('200 OK', [])\n yield sys.prefix.encode()\n"
        releases.deploy(name, {"web.py": app})
        venv.create(releases.root / name / ".venv", symlinks=True)
        return str(releases.root / name / ".venv")

    old = deploy("2")
    config = {**releases.config, "refork": {"probation": "0s"}}
    server = serve("web:app", config, env={"VIRTUAL_ENV": old})
    assert server.get().text == old
    new = deploy("3")
    server.command("reload")
    assert server.get().text == new


LAUNCHED = {
    "python": (
        runtimes.PYTHON,
        "web:app",
        {"web.py": "import word\ndef app(_, start):\n start('200 OK', [])\n yield word.WORD\n"},
        ("lib/word.py", "WORD = b'{}'\n"),
    ),
    "ruby": (
        runtimes.RUBY,
        "config.ru",
        {"config.ru": 'require "word"\nrun ->(_env) { [200, {}, [WORD]] }\n'},
        ("lib/word.rb", 'WORD = "{}"\n'),
    ),
}


@pytest.mark.parametrize(
    ("language", "variable", "value"),
    [
        ("python", "PYTHONPATH", "/nowhere:{}/lib"),
        ("ruby", "RUBYLIB", "{}/lib/:/nowhere"),
        ("ruby", "RUBYOPT", "-W0 -I{}/lib"),
        ("ruby", "BUNDLE_GEMFILE", "{}/Gemfile.web"),
    ],
)
def test_a_launchers_paths_follow_each_reload(serve, releases, language, variable, value):
    runtime, app, files, (library, source) = LAUNCHED[language]

    def deploy(name):
        gemfile = 'gem "rack"\ngem "word", "1", path: "."\n'
        releases.deploy(name, {**files, library: source.format(name), "Gemfile.web": gemfile})
        return releases.root / name

    env = {variable: value.format(deploy("2"))}
    config = {**releases.config, "workers": 1, "refork": {"probation": "0s"}}
    server = serve(app, config, runtime=runtime, env=env)
    assert server.get().text == "2"
    deploy("3")
    server.command("reload")
    assert server.get().text == "3"
    # With no symlink, and once the first release has gone.
    releases.prune("2")
    server.configure({"directory": deploy("4")})
    server.command("reload")
    assert server.get().text == "4"


def test_hup_reloads_and_a_scaled_count_stays(start, releases):
    server = start(releases.config)
    server.command("scale", 3)
    releases.deploy("2")
    server.signal(signal.SIGHUP)
    server.wait_until(lambda status: {w["lineage"] for w in status["workers"]} == {1})
    assert len(server.wait_for_rest()["workers"]) == 3
    assert server.facts()["release"] == "2"


def test_a_reload_takes_up_a_changed_config(server):
    server.configure({"workers": 3, "env": {"SERVICE": "1"}, "timeouts": {"request": "300ms"}})
    server.command("reload")
    assert len(server.wait_for_rest()["workers"]) == 3
    server.wait_for_entry("before_service_worker_ready")
    assert server.get("/sleep?seconds=10").status == 504


def test_a_bad_config_fails_the_reload_and_changes_nothing(server):
    before = server.worker_pids()
    server.configure({"wrokers": 3})
    result = server.command("reload", check=False)
    assert result.returncode != 0
    assert "wrokers" in result.stderr
    assert server.worker_pids() == before


@pytest.mark.parametrize(
    ("hook", "fault"),
    [("boot", "raise"), ("boot", "exit"), ("boot", "wait"), ("after_worker_fork", "raise")],
)
def test_the_old_release_serves_on_when_the_new_one_is_broken(start, releases, hook, fault):
    server = start(releases.config)
    before = server.worker_pids()
    releases.deploy("2")
    server.plant(hook, fault)
    server.configure({"timeouts": {"boot": "500ms" if fault == "wait" else "60s"}})
    with Load(server.address, pause=0.01):
        result = server.command("reload", check=False)
    assert result.returncode != 0
    assert fault != "raise" or f"planted failure in {hook}" in result.stderr
    server.mend(hook)
    assert server.worker_pids() == before
    assert server.wait_for_rest()["directory"] == str(releases.root / "1")
    server.command("kill", 0)
    server.command("promote")
    assert server.facts()["release"] == "1"
    server.configure({"timeouts": {"boot": "60s"}})
    server.command("reload")
    assert server.facts()["release"] == "2"


def test_no_worker_of_the_old_release_is_promoted_over_the_new(start, releases):
    server = start({**releases.config, "refork": {"after": [5]}})
    with Load(server.address, lambda client, _: client.get().json()["release"]) as load:
        for name in "234":
            releases.deploy(name)
            server.command("reload")
            rolls = len(server.events("rolled"))
            wait_until(lambda rolls=rolls: len(server.events("rolled")) >= rolls + 2)
            assert server.facts()["release"] == name
    assert set(load.results.values()) <= set("1234")


def test_recovery_from_total_loss_boots_the_release_that_was_running(start, releases):
    server = start(releases.config)
    releases.deploy("2")
    server.kill_everything()
    assert server.facts()["release"] == "1"
