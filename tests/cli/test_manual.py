"""Keeps the pages on configuring, operating and moving in true."""

import re

import yaml

from cli.project import RACK_APP, SMALL, WSGI_APP
from support import ROOT, Client, binary


def page(name):
    return (ROOT / "docs" / name).read_text()


def first_column(text, header):
    """The names in backticks in the first column of the table under `header`."""
    rows = text.split(header)[1].split("\n\n")[0].splitlines()[2:]
    return {name for row in rows for name in re.findall(r"`(.+?)`", row.split("|")[1])}


def test_each_sample_config_is_valid(project):
    samples = re.findall(r"```yaml\n(.*?)```", page("configuration.md"), re.S)
    assert samples
    for sample in samples:
        project.write({"refork.yml": sample, "config.ru": RACK_APP})
        project.refork("config", "--check")


def test_other_servers_settings_are_mapped_to_keys_that_exist():
    example = yaml.safe_load((ROOT / "config.yml.example").read_text())
    sections = {name: keys for name, keys in example.items() if isinstance(keys, dict)}
    known = {*example, *(f"{name}.{key}" for name, keys in sections.items() for key in keys)}
    mapped = first_column(page("moving-in.md").split("## Hooks")[0], "| refork | Pitchfork |")
    assert mapped
    assert mapped <= known


def test_the_metrics_are_those_listed(project):
    hooks = "def after_worker_fork(server, worker):\n    assert worker.generation < 2\n"
    config = "hooks: hooks.py\njobs: {clock: sleep 600}"
    project.write({"app.py": WSGI_APP, "hooks.py": hooks, "refork.yml": config})
    project.start(binary(), "serve", *SMALL, "--metrics-listen", "127.0.0.1:0")
    for _ in range(10):
        project.get()
    # One refork that stays and one that is undone, so that every counter has counted.
    assert [project.refork("promote", check=False).returncode for _ in range(2)] == [0, 1]
    with Client(project.status()["metrics_listen"]) as client:
        served = re.findall(r"^# TYPE refork_(\w+) (\w+)", client.get("/metrics").text, re.M)
    names = {f"{name}_total" if kind == "counter" else name for name, kind in served}
    assert names == first_column(page("operating.md"), "| Metric |")
