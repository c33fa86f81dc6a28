"""Deadlines, limits on workers, and a queue that cannot keep up."""

import os
import signal
import time

import pytest

from support import Load, is_alive, runtimes, wait_until
from support.conformance import PYTHON


def test_a_stuck_worker_is_killed_with_its_subprocesses(start):
    server = start({"workers": 1, "timeouts": {"request": "1s", "cleanup": "100ms"}})
    child = server.facts("/subprocess")["child"]
    stuck = server.begin()
    queued = server.send("/")
    assert stuck.status() == 504
    assert server.exit_reason(stuck.pid) == "timeout"
    wait_until(lambda: not is_alive(child))
    assert queued.finish()["pid"] != stuck.pid
    assert len(stuck.noted("ran")) == 1


def test_an_extended_deadline_still_ends(start):
    server = start({"timeouts": {"request": "500ms", "cleanup": "100ms"}})
    before = time.monotonic()
    assert server.begin("/wait?extend=0.5").status() == 504
    assert time.monotonic() - before >= 1


def test_a_pool_may_have_no_deadline(start):
    unhurried = {"paths": ["/wait"], "workers": 1, "timeouts": {"request": "off"}}
    server = start({"timeouts": {"request": "300ms"}, "pools": {"unhurried": unhurried}})
    patient = server.begin()
    assert server.get("/sleep?seconds=60").status == 504
    patient.finish()


def test_debug_mode_has_one_worker_in_the_terminals_group_and_no_deadline(start):
    server = start({"debug": True, "workers": 3, "timeouts": {"request": "100ms"}})
    [pid] = server.worker_pids()
    assert os.getpgid(pid) == os.getpgid(server.pid)
    assert server.facts("/sleep?seconds=0.4")["pid"] == pid


def test_a_pause_of_the_whole_server_times_nothing_out(start):
    server = start({"workers": 1, "timeouts": {"request": "2s", "stopped": "2s"}})
    call = server.begin()
    for pid in (server.pid, call.pid):
        os.kill(pid, signal.SIGSTOP)
    time.sleep(3)  # The pause itself.
    for pid in (call.pid, server.pid):
        os.kill(pid, signal.SIGCONT)
    assert server.status()["workers"][0]["running"] == 1
    call.finish()
    assert not server.events("worker_exit")


def test_a_halted_worker_is_replaced_and_then_killed(start):
    server = start({"workers": 1, "timeouts": {"stopped": "300ms"}})
    call = server.begin()
    os.kill(call.pid, signal.SIGSTOP)
    assert server.facts()["pid"] != call.pid
    assert call.status() == 502
    assert server.exit_reason(call.pid) == "stopped"


def test_the_memory_limit_counts_private_memory_and_lets_the_request_finish(start):
    server = start({"workers": 1, "limits": {"worker_memory": "40MiB"}})
    server.facts("/grow?mib=25")
    server.command("promote")
    pid = server.facts("/grow?mib=25")["pid"]
    server.wait_until(lambda status: status["workers"][0]["rss_bytes"] > 50 << 20)
    with Load(server.address, "/sleep?seconds=0.01") as load:
        load.wait_for(20)
        assert server.facts("/grow?mib=25")["pid"] == pid
        assert server.exit_reason(pid) == "memory"


def test_a_memory_limit_that_no_worker_can_meet_does_not_churn(start):
    server = start({"limits": {"worker_memory": "1MiB"}}, PYTHON)
    with Load(server.address, "/sleep?seconds=0.01", seconds=2.5) as load:
        server.wait_for_event("memory_limit_low")
        load.join()
    assert len(server.events("worker_exit")) <= 4


@pytest.mark.parametrize("surge", ["10%", 0])
def test_a_retired_workers_long_request_suspends_no_limit(start, surge):
    limits = {"worker_memory": "40MiB"}
    server = start(
        {"limits": limits, "refork": {"max_surge": surge}, "timeouts": {"request": "5m"}}
    )
    server.facts(), server.wait_for_rest()
    long = server.begin()
    server.facts(), server.facts()
    os.kill(long.pid, signal.SIGTERM)
    server.wait_until(lambda status: long.pid in [w["pid"] for w in status["other_workers"]])
    assert server.exit_reason(server.facts("/grow?mib=60")["pid"]) == "memory"
    long.finish()


GROWER = """\
import ctypes, os, time

if os.environ.get("HIDDEN"):
    ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)  # PR_SET_DUMPABLE
shared, kept = b"x" * (80 << 20), []

def application(environ, start_response):
    if environ["PATH_INFO"] != "/":
        kept.append(b"x" * (80 << 20))
    if environ["PATH_INFO"] == "/long":
        time.sleep(300)
    start_response("200 OK", [])
    return [b"%d" % os.getpid()]
"""


@pytest.fixture
def grower(serve, tmp_path):
    (tmp_path / "app.py").write_text(GROWER)
    limits = {"limits": {"worker_memory": "50MiB"}, "timeouts": {"request": "5m"}}
    return lambda config, **options: serve(
        "app:application",
        {"directory": tmp_path, **limits, **config},
        runtime=runtimes.PYTHON,
        **options,
    )


def test_the_memory_limit_holds_for_a_worker_whose_memory_map_cannot_be_read(grower):
    powerless = ["unshare", "--map-root-user", "setpriv", "--bounding-set=-all", "--inh-caps=-all"]
    server = grower({"workers": 1, "env": {"HIDDEN": "1"}}, prefix=powerless)
    server.wait_for_event("memory_estimated")
    [worker] = server.status()["workers"]
    assert worker["private_bytes"] < 50 << 20 < worker["rss_bytes"]
    assert int(server.get("/grow").text) == worker["pid"]
    assert server.wait_for_event("worker_exit", pid=worker["pid"])["reason"] == "memory"


def test_a_worker_that_grows_in_one_long_request_is_noticed_while_others_are_busy(grower):
    server = grower({})
    with Load(server.address) as load, server.raw() as long:
        load.wait_for(200)
        long.send(b"GET /long HTTP/1.1\r\nHost: test\r\n\r\n")
        wait_until(lambda: server.events("worker_memory") + server.events("memory_limit_low"))


def test_the_log_says_when_a_worker_past_its_limit_cannot_be_replaced(start):
    server = start({"workers": 1, "limits": {"worker_memory": "40MiB"}})
    server.plant("after_worker_fork", "raise")
    pid = server.facts("/grow?mib=60")["pid"]
    server.wait_for_event("limit_suspended", pid=pid)


def test_the_request_limit_retires_workers_without_a_dip(start):
    server = start({"workers": 3, "limits": {"worker_requests": 20}})
    with Load(server.address, "/sleep?seconds=0.002", clients=3):
        server.wait_for_event("worker_exit", 6, reason="requests")
    assert {event["reason"] for event in server.events("worker_exit")} == {"requests"}
    assert server.fewest_workers() >= 3


def test_the_age_limit_retires_workers_without_a_dip(start):
    server = start({"workers": 3, "limits": {"worker_age": "500ms"}})
    server.wait_for_event("worker_exit", 3, reason="age")
    assert server.fewest_workers() >= 3


def test_after_a_stall_only_requests_that_are_still_wanted_run(start):
    server = start({"workers": 1, "limits": {"queue_length": 3}})
    stall = server.begin()
    first, abandoned, last = (server.enqueue() for _ in range(3))
    refused = server.send("/")
    assert refused.status() == 503
    abandoned.connection.close()
    server.wait_for_queue(2)
    for call in (stall, first, last):
        call.finish()
    assert [e.detail for e in server.journal("ran")] == [stall.tag, first.tag, last.tag]


def test_a_request_that_has_queued_too_long_is_refused_and_never_run(start):
    server = start({"workers": 1, "limits": {"queue_age": "200ms"}})
    stall, stale = server.begin(), server.send("/")
    assert stale.status() == 503
    stall.finish()
    server.facts()
    assert not stale.noted("ran")


def test_the_queue_time_leaves_out_the_upload(server):
    with server.raw() as connection:
        connection.send(b"POST /request HTTP/1.1\r\nHost: test\r\nContent-Length: 2\r\n\r\na")
        server.facts("/sleep?seconds=0.3")
        whole = time.monotonic()
        connection.send(b"b")
        assert connection.response().json()["queue_seconds"] <= time.monotonic() - whole


def test_running_out_of_descriptors_costs_only_the_requests_concerned(start):
    server = start(prefix=["prlimit", "--nofile=80:80"])
    before = server.worker_pids()
    with server.client() as kept:
        assert kept.get().status == 200
        crowd = [server.raw() for _ in range(120)]
        try:
            os.kill(before[0], signal.SIGKILL)
            wait_until(lambda: not is_alive(before[0]))
            server.wait_for_event("worker_exit")
            assert [kept.get().status for _ in range(20)] == [200] * 20
        finally:
            for connection in crowd:
                connection.close()
    assert before[1] in [worker["pid"] for worker in server.wait_for_rest()["workers"]]
    assert server.get().status == 200


def test_a_full_disk_costs_only_the_requests_concerned(start, tmp_path):
    mount = f'mount -t tmpfs -o size=256k none {tmp_path} && exec "$@"'
    config = {"spool": {"directory": tmp_path}, "log": {"access": "/dev/full"}}
    server = start(config, prefix=["unshare", "--map-root-user", "--mount", "sh", "-c", mount, "-"])
    before = server.worker_pids()
    with Load(server.address) as load:
        assert server.post("/echo?tag=large", b"x" * 400_000).status == 503
        assert server.post("/echo", b"x" * 100_000).body == b"x" * 100_000
        load.wait_for(20)
    assert not server.journal("ran")
    assert server.worker_pids() == before


def test_a_limit_on_file_size_costs_only_the_requests_concerned(start):
    server = start(prefix=["prlimit", "--fsize=1000000"])
    assert server.post("/echo", bytes(2_000_000)).status == 503
    assert server.post("/echo", bytes(200_000)).body == bytes(200_000)
