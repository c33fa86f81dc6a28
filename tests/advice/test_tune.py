"""Whole runs of `tune`. Which setup wins for which figures is tested in src/tools/tune/choose/."""

import json
import re
from html.parser import HTMLParser

import pytest

BRIEF = ("--set=workers=1", "--workers=1", "--clients=8", "--rate=20")


def tune(app, *args, duration="2s"):
    result = app.run("tune", "--json", f"--duration={duration}", *BRIEF, *args)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def shapes(result):
    return {(trial["threads"], trial["fibers"]) for trial in result["trials"]}


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags = []
        self.feed(html)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))


def test_compares_the_three_models_and_gives_a_config_that_loads(project):
    app = project("ruby")
    result = tune(app, "--url=/wait?0.01", "--refork-after=auto")
    assert shapes(result) == {(1, 0), (4, 0), (1, 16)}
    assert [trial["standing"] for trial in result["trials"]].count("recommended") == 1
    assert all(trial["requests"] and not trial["failures"] for trial in result["trials"])
    # The app only sleeps.
    assert result["io_share"] > 0.5
    assert [trial["lock_wait_share"] is None for trial in result["trials"]] == [True, False, False]

    app.write("pasted.yml", result["config"])
    assert app.run("config", "--check", "faults.ru", "-c", "pasted.yml").returncode == 0


def test_the_report_is_one_page_with_generations_marked(project):
    app = project()
    result = tune(
        app,
        "--threads=0",
        "--set=refork.after=2,stop",
        "--refork-after=off",
        duration="3s",
    )
    assert {t["refork_after"]: t["reforks"] for t in result["trials"]} == {"[2, stop]": 1, "off": 0}
    assert "Python" in result["left_out"][0]["why"]

    html = app.read("refork-tune.html")
    tags = Page(html).tags
    names = [name for name, _ in tags]
    assert (names.count("svg"), names.count("polyline")) == (2, 4)
    assert "generation 1" in html
    assert result["config"] in html
    assert not any({"src", "href"} & set(attributes) for _, attributes in tags)
    assert not re.search(r"<script|url\(|@import|NaN", html)


def test_says_why_a_model_that_does_not_boot_was_left_out(project):
    app = project("ruby")
    app.write("Gemfile", "gem 'rack'\n")
    result = app.run("tune", *BRIEF, "--duration=2s", "--threads=0", "--refork-after=auto")
    assert result.returncode == 0, result.stderr
    assert re.search(r"Left out 1 . 16 fibers: .*async", result.stdout, re.DOTALL)
    assert result.stdout.endswith("workers: 1\nthreads: 1\nfibers: off\nrefork:\n  after: auto\n")


def test_urls_that_reach_no_page_are_not_tuned_for(project):
    result = project().run("tune", *BRIEF, "--duration=2s", "--url=/private")
    assert (result.returncode, result.stdout) == (1, "")
    assert "/login" in result.stderr


def test_trials_too_short_for_the_app_are_not_compared(project):
    result = project("ruby").run("tune", "--duration=1s", "--clients=1", "--url=/wait?0.3")
    assert (result.returncode, result.stdout) == (1, "")
    assert "--duration" in result.stderr


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--refork-after=often", "--refork-after"),
        ("--report=nowhere/report.html", "nowhere/report.html"),
        ("--duration=0s", "--duration"),
    ],
)
def test_a_bad_flag_is_refused_before_any_trial(project, flag, cause):
    app = project()
    result = app.run("tune", "--url=/record", flag)
    assert result.returncode != 0
    assert cause in result.stderr
    assert not (app.directory / "requests").exists()
