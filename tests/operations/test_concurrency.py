"""How the monitor treats workers that run several requests, and pools of them."""

import signal
from collections import Counter

import pytest

from support import Load, wait_until
from support.conformance import PYTHON_THREADS, RUBY_FIBERS, RUBY_THREADS
from support.processes import ONE_CPU

every_mode = pytest.mark.parametrize(
    "subject", [RUBY_THREADS, RUBY_FIBERS, PYTHON_THREADS], ids=str
)


def pool(status, name):
    return next(each for each in status["pools"] if each["name"] == name)


def test_each_request_goes_to_the_worker_with_the_fewest_running(start):
    server = start({"workers": 3}, PYTHON_THREADS)
    calls = [server.send("/wait") for _ in range(6)]
    assert list(Counter(call.pid for call in calls).values()) == [2, 2, 2]
    freed = calls[0].pid
    for call in calls:
        if call.pid == freed:
            call.finish()
    server.wait_until(lambda status: sum(w["running"] for w in status["workers"]) == 4)
    assert [server.begin().pid, server.begin().pid] == [freed, freed]


@every_mode
def test_a_stuck_request_closes_its_worker_and_spares_its_neighbours(start, subject):
    server = start({"workers": 1, "timeouts": {"request": "1s", "cleanup": "100ms"}}, subject)
    neighbour, stuck = server.begin("/wait?extend=120"), server.begin()
    assert stuck.status() == 504
    assert server.facts("/sleep?seconds=0.2")["pid"] != stuck.pid
    assert neighbour.finish()["pid"] == stuck.pid
    assert server.exit_reason(stuck.pid) == "timeout"


@every_mode
def test_a_worker_is_drained_before_it_forks(start, subject):
    server = start({"timeouts": {"spawn": "60s"}}, subject)
    warm = server.facts()["pid"]
    server.wait_for_rest()
    running = server.begin()
    assert running.pid == warm
    server.signal(signal.SIGUSR2)
    server.wait_for_event("promotion", pid=warm)
    later = [server.begin(), server.begin()]
    assert warm not in [call.pid for call in later]
    assert not server.journal("before_fork", pid=running.pid)
    for call in (running, *later):
        call.finish()
    server.wait_for_rest(generation=1)
    events = [entry.event for entry in server.journal(pid=running.pid)]
    assert events[-3:] == ["after_request_complete", "before_fork", "before_worker_exit"]


def test_the_wait_for_a_drain_is_bounded(start):
    server = start({"workers": 1}, PYTHON_THREADS)
    running = server.begin()
    assert server.command("promote", check=False).returncode != 0
    assert server.facts()["pid"] == running.finish()["pid"]


def test_a_blocked_event_loop_is_logged_and_gets_no_more_requests(start):
    server = start({"timeouts": {"blocked": "100ms"}}, RUBY_FIBERS)
    blocker = server.begin("/spin?seconds=1")
    server.wait_for_event("blocked_loop")
    others = [server.begin() for _ in range(3)]
    assert all(call.pid != blocker.pid for call in others) or blocker.noted(
        "after_request_complete"
    )
    wait_until(lambda: any("spin" in event.get("backtrace", "") for event in server.events()))
    assert blocker.finish()["pid"] in server.worker_pids()


def test_paths_go_to_their_pool_by_the_longest_whole_prefix(start):
    pools = {
        "api": {"paths": ["/api"], "workers": 1},
        "external": {"paths": ["/api/external"], "workers": 1},
    }
    server = start({"workers": 1, "pools": pools})
    names = {worker["pid"]: worker["pool"] for worker in server.status()["workers"]}
    routes = {"/": "main", "/apiary": "main", "/api": "api", "/api/externals": "api"}
    routes |= {"/api/external": "external", "/api/external/x?y": "external"}
    assert {path: names[server.facts(path)["pid"]] for path in routes} == routes
    counts = server.wait_for_rest()["pools"]
    assert {each["name"]: each["requests"] for each in counts} == Counter(routes.values())


def test_a_flooded_pool_meets_its_own_limits_and_delays_no_other(start):
    slow = {"paths": ["/wait"], "workers": 1, "limits": {"queue_length": 1}}
    server = start({"workers": 1, "pools": {"slow": slow}})
    running, queued = server.begin(), server.enqueue("/wait")
    assert server.send("/wait").status() == 503
    status = server.status()
    assert [pool(status, name)["queue"]["depth"] for name in ("main", "slow")] == [0, 1]
    assert server.facts()["pid"] != running.finish()["pid"]
    queued.finish()


def test_each_pool_has_its_own_concurrency(start):
    waiting = {"paths": ["/wait"], "workers": 1, "threads": 1, "fibers": 20}
    server = start({"workers": 1, "fibers": "off", "pools": {"waiting": waiting}}, RUBY_FIBERS)
    calls = [server.send("/wait") for _ in range(20)]
    assert len({call.pid for call in calls}) == 1
    assert server.facts()["pid"] != calls[0].pid
    for call in calls:
        call.finish()


def test_a_pool_that_is_never_rolled_stays_through_reforks_but_not_a_reload(start):
    cable = {"paths": ["/cable"], "workers": 1, "refork": {"after": "off"}}
    server = start({"refork": {"after": [5]}, "pools": {"cable": cable}})
    pid = server.facts("/cable")["pid"]
    with Load(server.address), Load(server.address, "/cable"):
        server.wait_for_full_strength(generation=3)
    assert server.facts("/cable")["pid"] == pid
    server.command("kill", pid)
    replacement = server.facts("/cable")
    assert replacement["generation"] == 0
    server.command("reload")
    assert server.facts("/cable")["pid"] != replacement["pid"]


def test_the_wait_share_tells_io_from_work(start):
    server = start({"workers": 1, "pools": {"io": {"paths": ["/sleep"], "workers": 1}}})
    for path in ("/sleep", "/spin") * 5:
        server.facts(f"{path}?seconds=0.04")
    status = server.wait_for_rest()
    io, work = pool(status, "io"), pool(status, "main")
    assert io["wall_seconds"] >= 0.2
    assert io["wait_share"] == pytest.approx(io["io_share"] + io["cpu_wait_share"])
    assert io["io_share"] == pytest.approx(1, abs=0.1)
    assert work["cpu_seconds"] == pytest.approx(0.2, abs=0.05)
    assert work["wait_share"] == pytest.approx(1 - work["cpu_seconds"] / work["wall_seconds"])


def test_waiting_for_the_interpreters_lock_is_not_counted_as_io(start):
    server = start({"workers": 1}, PYTHON_THREADS)
    for _ in range(12):
        server.facts("/spin?seconds=0.002")
        server.wait_until(lambda status: status["workers"][0]["running"] == 0)
    for call in [server.send("/spin?seconds=0.1") for _ in range(4)]:
        call.finish()
    main = pool(server.wait_for_rest(), "main")
    assert main["lock_wait_share"] > 0
    parts = main["io_share"] + main["lock_wait_share"] + main["cpu_wait_share"]
    assert parts == pytest.approx(main["wait_share"])


def test_waiting_for_a_cpu_is_not_counted_as_io(start):
    server = start({"workers": 4, "scheduling": "fifo"}, prefix=ONE_CPU)
    for call in [server.send("/spin?seconds=0.03") for _ in range(16)]:
        call.finish()
    main = pool(server.wait_for_rest(), "main")
    assert main["cpu_wait_share"] > main["io_share"]
    assert "for a CPU" in server.command("status").stdout
