"""What each mold tells of its requests: where they stand, and what they keep."""

import json

from support import wait_until


def test_a_backtrace_shows_each_running_request_and_harms_none(server, subject):
    calls = [server.begin() for _ in range(subject.concurrency)]
    pid = calls[0].pid
    for _ in range(2):
        stacks = json.loads(server.command("backtrace", f"pid:{pid}", "--json").stdout)
        assert (stacks["pid"], len(stacks["requests"])) == (pid, len(calls))
        for request in stacks["requests"]:
            assert (request["method"], request["path"]) == ("POST", "/wait")
            assert "app.r" in request["backtrace"] or "app.py" in request["backtrace"]
    assert [call.finish()["pid"] for call in calls] == [pid] * len(calls)
    assert server.journal("after_worker_timeout", pid=pid) == []
    server.wait_for_rest()
    assert "runs no request" in server.command("backtrace", 0).stdout
    server.command("promote")


def test_a_backtrace_cuts_no_sleep_short(server):
    call = server.begin("/sleep?seconds=1.5")
    server.command("backtrace", f"pid:{call.pid}")
    assert call.status() == 200

    def slept():
        routes = json.loads(server.command("routes", "--json").stdout)["routes"]
        return [route["p99_seconds"] for route in routes if route["route"] == "POST /sleep"]

    assert wait_until(slept)[0] >= 1.5


def test_a_route_that_keeps_memory_is_called_a_leak(start):
    server = start({"workers": 2})
    for _ in range(60):
        for path in ("/grow?mib=1", "/bytes?size=500000", "/"):
            assert server.get(path).status == 200
    first, *others = json.loads(server.command("routes", "--json", "--sort=memory").stdout)[
        "routes"
    ]
    assert (first["route"], first["leaking"]) == ("GET /grow", True)
    assert 45 << 20 < first["memory_growth_bytes"] < 75 << 20
    assert [route["leaking"] for route in others] == [False, False]
