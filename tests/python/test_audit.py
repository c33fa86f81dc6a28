"""The mold's search for held locks, which `refork check` orders."""

import json
import shutil
import subprocess

import pytest

from support import APPS, paths, runtimes


@pytest.mark.parametrize("runtime", runtimes.PYTHONS, ids=str)
def test_held_locks_are_named_and_those_that_only_signal_are_left_out(tmp_path, runtime):
    shutil.copy(APPS / "python/held_locks.py", tmp_path)
    (tmp_path / "refork.yml").write_text(json.dumps(runtime.config()))
    command = [paths.binary(), "check", "held_locks:application", "--url=/", "--json"]
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=120, check=False)
    findings = json.loads(result.stdout)["findings"]
    assert {each["subject"] for each in findings if each["kind"] == "mutex"} == {
        "held_locks.held",
        "held_locks.Cache.lock",
        "an unnamed lock",
    }
