"""`refork demo`, and a program built on the library as its own command line."""

import re
import signal

from support import Daemon, binary, example, wait_until
from support.conformance import RUST


def demo(directory):
    (directory / "refork.yml").write_text("not: the demo's business\n")
    (directory / "scratch").mkdir()
    return Daemon([binary(), "demo"], directory / "output", {"TMPDIR": str(directory / "scratch")})


def test_the_demo_shows_memory_falling_at_each_refork_and_cleans_up(tmp_path):
    with demo(tmp_path) as program:
        assert program.wait_for_exit(timeout=150) == 0, program.output()
        assert not program.pids()
        output = program.output()
    savings = re.findall(r"generation (\d): (\d+) MiB → (\d+) MiB", output)
    assert [generation for generation, _, _ in savings] == ["1", "2"], output
    assert all(int(after) < int(before) / 2 for _, before, after in savings), output
    assert " 0 failed" in output
    assert "\x1b" not in output
    assert not list((tmp_path / "scratch").iterdir())


def test_ctrl_c_ends_the_demo_and_leaves_nothing(tmp_path):
    with demo(tmp_path) as program:
        wait_until(program.output)
        program.signal(signal.SIGINT)
        assert program.wait_for_exit() == -signal.SIGINT
        wait_until(lambda: not program.pids())
    assert not list((tmp_path / "scratch").iterdir())


def test_a_rust_app_is_its_own_server_and_its_own_commands(serve):
    server = serve(config={"refork": {"after": [2, "stop"]}}, binary=example("hello"))
    for _ in range(4):
        assert server.get().text.startswith("Hello from generation")
    server.wait_for_full_strength(generation=1)
    assert server.get().text.startswith("Hello from generation 1.")


def test_a_rust_app_refuses_threads(start):
    server = start({"threads": 2}, RUST, wait=False)
    assert server.wait_for_exit() != 0
    assert "threads" in server.logs()
