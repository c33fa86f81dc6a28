"""Under a cgroup's memory limit, a refork takes only room that there is.

The cgroup's files are stand-ins, in a mount namespace that only the server sees.
"""

from pathlib import Path

import pytest

from fork_safety.homemade import homemade, mix
from support import Load, runtimes, wait_until
from support.processes import stat

MIB = 1 << 20
MOUNT = 'mount --bind "$0" /sys/fs/cgroup && exec "$@"'


class Cgroup:
    def __init__(self, directory: Path, limit_file: str, room: int) -> None:
        self.directory = directory
        self.prefix = ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT, directory]
        for name in ("memory.max", "memory.high"):
            (directory / name).write_text(f"{1024 * MIB if name == limit_file else 'max'}\n")
        self.leave(room)

    def leave(self, room: int) -> None:
        (self.directory / "next").write_text(f"{1024 * MIB - room}\n")
        (self.directory / "next").replace(self.directory / "memory.current")


@pytest.mark.parametrize("limit_file", ["memory.max", "memory.high"])
def test_no_mold_is_made_until_there_is_room_for_it(tmp_path, limit_file):
    cgroup = Cgroup(tmp_path, limit_file, room=MIB)
    with homemade(prefix=cgroup.prefix) as server, mix(server):
        status = server.wait_until(lambda it: it["promotion"]["state"] == "blocked" and it)
        assert "memory limit" in status["promotion"]["reason"]
        assert (len(status["molds"]), status["other_workers"]) == (1, [])
        assert server.events("promotion") == []
        cgroup.leave(500 * MIB)
        server.wait_for_full_strength(generation=1)


def test_with_room_for_a_mold_but_not_for_more_workers_the_heir_is_one_of_the_pools_own(tmp_path):
    cgroup = Cgroup(tmp_path, "memory.max", room=20 * MIB)
    with homemade(prefix=cgroup.prefix) as server, mix(server, "/", "/thread"):
        server.wait_for_full_strength(generation=1)
        assert server.events("heir")
        assert {event["id"] for event in server.events("worker_ready")} == {0, 1}


def rewriting(serve, first_use, table=32):
    """Two workers on the defaults, whose every request writes to a table that they inherit."""
    app = f"""
import time
table, kept = bytearray(b"x" * ({table} << 20)), []

def application(environ, start_response):
    table[::4096] = b"y" * (len(table) // 4096)
    kept[:] = kept or [b"x" * ({first_use} << 20)]
    time.sleep(0.01)
    start_response("200 OK", [])
    return [b"ok"]
"""
    config = {"workers": 2, "refork": {"after": "auto", "min_interval": "0s"}}
    return serve("app:application", config, runtime=runtimes.PYTHON, files={"app.py": app})


def test_with_every_worker_warm_the_first_refork_makes_room_before_it_forks_a_worker(serve):
    server = rewriting(serve, first_use=40)
    with Load(server.address, "/"):
        server.wait_for_event("rolled", generation=1)
    first_exit = server.events("worker_exit", generation=0)[0]
    assert first_exit["time"] <= server.events("worker_ready", generation=1)[0]["time"]


def test_a_burst_does_not_pause_the_worker_that_makes_room(serve):
    app = """
        TABLE = "x" * (16 << 20)
        run(lambda do |_env|
          $kept ||= "x" * (40 << 20)
          (0...TABLE.size).step(4096) { |page| TABLE.setbyte(page, 0) }
          clock = Process::CLOCK_THREAD_CPUTIME_ID
          began = Process.clock_gettime(clock)
          nil until Process.clock_gettime(clock) > began + 0.01
          [200, {}, ["ok"]]
        end)
    """
    config = {"scheduling": "fifo", "refork": {"after": "auto"}}
    server = serve("config.ru", config, runtime=runtimes.RUBY, files={"config.ru": app})
    workers, states = server.worker_pids(), set()

    def one_has_left():
        states.update(found.state for found in map(stat, workers) if found)
        return server.events("worker_exit")

    with Load(server.address, "/"):
        left = wait_until(one_has_left)[0]
        assert left["time"] <= server.wait_for_event("worker_ready", generation=1)["time"]
    assert "T" not in states


def test_reforks_that_would_take_more_than_plain_preforking_are_left_out(serve):
    server = rewriting(serve, first_use=0)
    with Load(server.address, "/"):
        server.wait_for_event("schedule", 3)
    assert (server.status()["generation"], server.events("promotion_failed")) == (0, [])


def test_no_second_refork_comes_while_the_workers_have_not_grown(serve):
    server = rewriting(serve, first_use=80, table=8)
    with Load(server.address, "/"):
        server.wait_for_event("rolled", generation=1)
        server.wait_for_event("schedule", len(server.events("schedule")) + 3)
    assert (server.status()["generation"], server.events("promotion_failed")) == (1, [])
