import re

import pytest

languages = pytest.mark.parametrize("language", ["ruby", "python"])
CACHE_BYTES = 32 << 20


def of_kind(report, kind):
    found = [finding for finding in report["findings"] if finding["kind"] == kind]
    assert found, report
    assert all(finding["fix"] for finding in found)
    return found[0]


@languages
def test_a_clean_app_is_safe(project, language):
    report = project(language).check("/", "/other")
    assert (report["verdict"], report["exit"], report["findings"]) == ("safe", 0, [])
    assert (report["reforks"], report["urls"], report["pages"]) == (2, 2, 2)


@languages
def test_ends_with_the_memory_that_the_reforks_saved(project, language):
    app = project(language)
    saving = app.check("/cache")["saving"]
    assert saving["private_bytes_before"] > CACHE_BYTES > saving["private_bytes_after"]
    text = " ".join(app.run("check", "--url=/cache").stdout.split())
    assert re.search(r"so each saves [\d.]+ MiB, or \d+%\.$", text), text


def test_claims_no_saving_if_a_refork_breaks_a_url(project):
    assert project().check("/cache", "/fails")["saving"] is None


@languages
@pytest.mark.parametrize("kind", ["connection", "thread", "lock", "mutex"])
def test_finds_a_planted_fault(project, language, kind):
    app = project(language)
    report = app.check("/", f"/{kind}")
    assert (report["verdict"], report["exit"]) == ("findings", 1)
    subjects = {"connection": f"127.0.0.1:{app.peer_port}", "thread": "flusher", "lock": "app.lock"}
    assert subjects.get(kind, "") in of_kind(report, kind)["subject"]
    # It takes a thread to hold a mutex.
    expected = {kind, "thread"} if kind == "mutex" else {kind}
    assert {finding["kind"] for finding in report["findings"]} == expected


@languages
def test_reports_every_fault_in_one_run(project, language):
    result = project(language).run("check", "--url=/connection", "--url=/thread", "--url=/lock")
    assert result.returncode == 1
    assert all(f". {kind}: " in result.stdout for kind in ("connection", "thread", "lock"))
    assert result.stdout.count("Fix: ") == 3


@languages
def test_finds_a_url_that_fails_only_after_a_refork(project, language):
    report = project(language).check("/", "/fails")
    finding = of_kind(report, "failure")
    assert (report["exit"], finding["subject"]) == (1, "GET /fails")
    assert "made in another process" in finding["detail"]


@languages
def test_finds_a_url_that_hangs_only_after_a_refork(project, language):
    report = project(language).check(
        "/hangs", args=["--set=timeouts.request=3s", "--set=fork_safety.threads=ignore"]
    )
    assert of_kind(report, "hang")["subject"] == "GET /hangs"


def test_a_url_that_always_fails_is_not_blamed_on_the_fork(project):
    report = project().check("/", "/broken")
    assert (report["verdict"], report["pages"]) == ("safe", 1)
    assert report["notes"]


@languages
@pytest.mark.parametrize("others", [[], ["--url=/"]], ids=["unchecked", "checked"])
def test_a_500_is_shown_with_its_exception_whoever_caught_it(project, language, others):
    output = project(language).run("check", "--url=/raises", "--url=/caught", *others).stdout
    causes = ["GET /raises", "no such price", "GET /caught", "no such page"]
    assert re.findall("|".join(causes), output)[-3:] == causes[1:]


def test_urls_that_reach_no_page_check_nothing(project):
    report = project().check("/private", "/private?again", "/missing", "/broken")
    assert (report["verdict"], report["exit"], report["pages"]) == ("unchecked", 2, 0)
    assert "/login" in report["error"]


def test_a_hook_that_closes_the_connection_makes_the_app_safe(project):
    app = project()
    app.write(
        "hooks.py",
        "def before_fork(*_):\n"
        "    import faults\n"
        "    faults.connection().close()\n"
        "    faults.connection.cache_clear()\n",
    )
    app.configure(hooks="hooks.py")
    assert app.check("/connection")["verdict"] == "safe"


def test_a_hook_that_breaks_the_refork_is_a_finding(project):
    app = project()
    app.write(
        "hooks.py", "def after_mold_fork(_, mold):\n    assert not mold.generation, 'once only'\n"
    )
    app.configure(hooks="hooks.py")
    assert "once only" in of_kind(app.check("/"), "refork")["detail"]


def test_an_accepted_warning_passes_and_is_still_listed(project):
    report = project().check("/", "/thread", args=["--ignore=flusher"])
    assert (report["exit"], [finding["kind"] for finding in report["ignored"]]) == (0, ["thread"])


@languages
def test_says_which_routes_will_be_kept_from_the_heir_and_reforks_without_them(project, language):
    report = project(language).check("/", "/hangs", "/lock")
    assert (report["reforks"], sorted(report["kept_routes"])) == (2, ["GET /hangs", "GET /lock"])
    assert {(each["kind"], each["route"]) for each in report["findings"]} == {
        ("thread", "GET /hangs"),
        ("lock", "GET /lock"),
    }


def test_an_app_that_is_unfit_on_every_url_is_not_reforked_and_cannot_be_waved_through(project):
    report = project().check("/thread", args=["--ignore=flusher"])
    assert (report["exit"], report["reforks"], report["ignored"]) == (1, 0, [])


def test_sends_bodies(project):
    app = project()
    app.write("order.json", '{"item": 7}')
    report = app.check(args=["--send", "PUT /order", "@order.json", "--send", "/order", "a=1"])
    assert report["kept_routes"] == ["PUT /order"]
    assert set(app.read("orders").splitlines()) == {
        'PUT application/json {"item": 7}',
        "POST application/x-www-form-urlencoded a=1",
    }
    assert "missing.json" in app.check(args=["--send", "/order", "@missing.json"])["error"]


def test_finds_a_websocket_that_falls_silent_after_a_refork(project):
    report = project("ruby").check(args=["--websocket=ws://shop.example/cable"])
    assert "101 and a message, then 101 and silence" in of_kind(report, "failure")["detail"]


def test_every_pool_is_checked_but_one_that_never_reforks(project):
    app = project()
    pools = {
        "jobs": {"paths": ["/thread"]},
        "cable": {"paths": ["/connection"], "refork": {"after": "off"}},
    }
    app.configure(pools=pools)
    assert [each["kind"] for each in app.check("/thread", "/connection")["findings"]] == ["thread"]


def test_an_app_that_does_not_boot_is_unchecked_with_its_own_error(project):
    app = project()
    app.write("faults.py", "raise KeyError('SECRET_KEY')\n")
    report = app.check("/")
    assert (report["verdict"], report["exit"]) == ("unchecked", 2)
    assert "SECRET_KEY" in report["error"]


@pytest.mark.parametrize(
    ("language", "name", "source"),
    [
        (
            "ruby",
            "faults.ru",
            'def down(n) = n.zero? ? raise("no #{:KEY}") : down(n - 1)\ndown(60)',
        ),
        ("ruby", "faults.ru", 'abort "no #{:KEY}"'),
        ("python", "faults.py", "import sys\nsys.exit('no ' + 'KEY')"),
        (
            "python",
            "faults.py",
            "def a(n): return b(n) if n else {}['no ' + 'KEY']\ndef b(n): return a(n - 1)\na(30)",
        ),
    ],
    ids=["ruby-deep", "ruby-abort", "python-exit", "python-deep"],
)
def test_a_failed_boot_shows_its_cause_however_deep(project, language, name, source):
    app = project(language)
    app.write(name, source + "\n")
    assert "no KEY" in app.check("/")["error"]


def test_a_bad_config_is_unchecked_and_names_the_line(project):
    app = project()
    app.write("refork.yml", "app: faults:application\nwrokers: 2\n")
    result = app.run("check")
    assert result.returncode == 2
    assert "refork.yml:2" in result.stdout
