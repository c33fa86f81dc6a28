"""What `jobs` refuses, and the commands that start none."""

import subprocess

import pytest

from support import binary, example


def check(directory, text):
    (directory / "refork.yml").write_text(f"app: {example('conformance')}\n{text}\n")
    command = [binary(), "check"]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("jobs: {mail: {count: 2}}", "run"),
        ("jobs: {mail: {run: work, cont: 2}}", "did you mean `count`"),
        ("jobs: {mail: {run: work, count: 1000}}", "256"),
        ("jobs: {mail: [work]}", "jobs.mail"),
        ("jobs: {2nd: work}", "starts with a letter"),
        ("jobs: {mail: work &}", "jobs.mail"),
        ("jobs: {mail: work | tee log}", "jobs.mail"),
        ("jobs: {mail: work 'open}", "jobs.mail"),
        ("workers: 0", "jobs"),
    ],
)
def test_a_bad_entry_is_refused_with_its_cause(tmp_path, text, cause):
    result = check(tmp_path, text)
    assert result.returncode != 0
    assert cause in result.stdout


def test_check_starts_no_job(tmp_path):
    assert check(tmp_path, "jobs: {mail: touch started}").returncode == 0
    assert not (tmp_path / "started").exists()
