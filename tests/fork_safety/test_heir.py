"""What an app makes for itself on some routes keeps working, and the app is still reforked."""

import pytest

from fork_safety.homemade import SOURCE, ask, ask_the_other_worker, homemade, kept_routes, mix
from support import Client

OFTEN = {"refork": {"after": [50], "probation": "0s"}}
KINDS = {
    "/thread": "thread",
    "/native": "thread",
    "/pipe": "descriptor",
    "/epoll": "descriptor",
    "/mapping": "mapping",
    "/file": "file",
}


@pytest.mark.parametrize(("path", "kind"), [("/coprocess", "subprocess"), ("/lock", "lock")])
def test_on_default_settings_a_helper_that_pins_its_worker_works_and_the_rest_refork(path, kind):
    with homemade({"workers": 6}) as server:
        server.wait_for_full_strength()
        with mix(server, path, clients=1) as load:
            server.wait_for_event("rolled")
            load.wait_for(300)
            status = server.status()
    assert {(each["kind"], each["route"]) for each in status["findings"]} >= {(kind, f"GET {path}")}
    assert kept_routes(status) == [f"GET {path}"]
    # Those that served the route before it was known are pinned.
    assert any(worker["generation"] > 0 for worker in status["workers"])
    assert all(worker["pinned_by"] for worker in status["workers"] if worker["generation"] == 0)


@pytest.mark.parametrize("path", KINDS)
def test_on_default_settings_a_home_made_helper_works_and_the_app_is_reforked(path):
    with homemade() as server, mix(server, path) as load:
        status = server.wait_for_full_strength(generation=1)
        load.wait_for(300)
    found = [each for each in status["findings"] if each["kind"] == KINDS[path]]
    assert [each["route"] for each in found if each["route"]][:1] == [f"GET {path}"]
    assert kept_routes(status) == [f"GET {path}"]
    assert server.events("healing") == []


@pytest.mark.parametrize(
    "config",
    [{"workers": 1}, {"workers": 3, "threads": 3}, {"workers": 3, "refork": {"max_surge": 0}}],
    ids=["one-worker", "threads", "no-surge"],
)
def test_several_routes_are_learned_and_generations_go_on(config):
    refork = OFTEN["refork"] | config.get("refork", {})
    paths = ["/thread/17", "/native", "/mark"]
    with homemade(config | {"refork": refork}) as server, mix(server, *paths):
        status = server.wait_for_full_strength(generation=4)
    assert sorted(kept_routes(status)) == ["GET /mark", "GET /native", "GET /thread/:id"]


def test_a_worker_that_has_not_had_the_route_is_promoted_and_no_heir_is_forked():
    with homemade({"workers": 2, "refork": {"after": [50, "stop"]}}) as server:
        server.wait_for_full_strength()
        ask(server, "/pipe", *["/"] * 48)
        ask_the_other_worker(server, 30)
        server.wait_for_event("rolled", generation=1)
        assert [event["requests"] for event in server.events("promotion")] == [50, 30]
        assert server.events("heir") == []


@pytest.mark.parametrize("uses", [1, 30])
def test_a_scratch_file_is_not_handed_down_however_briefly_it_was_used(uses):
    with homemade() as server:
        with mix(server, *["/file"] * 10, clients=1, requests=uses, pause=0) as load:
            load.join()
        with mix(server, clients=1):
            server.wait_for_full_strength(generation=1)
        with mix(server, *["/file"] * 10) as load:
            load.wait_for(100)


def test_a_finding_names_the_line_and_the_route_and_its_advice_can_be_followed():
    with homemade({"workers": 1}) as server:
        server.get("/thread/5?secret")
        assert server.command("promote", check=False).returncode == 1
        event = server.wait_for_event("finding")
        line = next(n for n, text in enumerate(SOURCE.splitlines(), 1) if 'name="echo"' in text)
        assert event["line"].endswith(f"homemade.py:{line}")
        assert event["route"] == "GET /thread/:id"
        assert 'allow_threads: ["echo"]' in event["fix"]

        server.configure({"fork_safety": {"allow_threads": ["echo"]}})
        server.command("reload")
        server.get("/thread")
        server.command("promote")
        assert server.status()["findings"] == []


def test_an_app_that_is_unfit_on_every_route_is_left_alone_and_a_metric_says_so():
    with homemade({"metrics": {"listen": "127.0.0.1:0"}}) as server:
        with mix(server, *["/coprocess"] * 10) as load:
            server.wait_for_event("promotion_failed")
            load.wait_for(300)
            status = server.wait_until(lambda it: it["promotion"]["state"] == "blocked" and it)
        assert (status["generation"], status["other_workers"]) == (0, [])
        server.wait_until(lambda status: status["promotion"]["state"] == "blocked")
        with Client(status["metrics_listen"]) as client:
            lines = client.get("/metrics").body.decode().splitlines()
        values = {line.split("{")[0]: float(line.split()[-1]) for line in lines if "pool=" in line}
        assert values["refork_promotions_blocked_total"] >= 1
        assert values["refork_kept_routes"] == 1
        assert "refork_promotion_blocked" in values


def test_auto_leaves_one_worker_alone():
    with homemade({"workers": 1}) as server, mix(server) as load:
        load.wait_for(300)
        status = server.status()
    assert (status["generation"], status["promotion"]["state"]) == (0, "off")


def test_leaked_descriptors_are_not_handed_down_without_bound():
    config = {"limits": {"worker_requests": 200}, "refork": {"after": [50, 100]}}
    with homemade(config, prefix=["prlimit", "--nofile=512:4096"]) as server:
        with mix(server, *["/leak"] * 10, clients=1) as load:
            load.wait_for(1500)
        assert [each["kind"] for each in server.status()["findings"]] == ["leak"]
