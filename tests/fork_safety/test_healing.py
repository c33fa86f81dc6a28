"""A route that a refork breaks with no trace is found afterwards, and repaired with no boot."""

from fork_safety.homemade import (
    ask,
    ask_the_other_worker,
    homemade,
    kept_routes,
    mix,
    wait_for_clean_run,
)

KEEPS_ROOT = "\nthreading.Thread(target=threading.Event().wait, daemon=True).start()\n"
BRIEF = {"refork": {"probation": "1ms"}}


def refork_after(server, *paths):
    """One worker serves these once. Returns the status after the probation."""
    for path in [*paths, *["/"] * (50 - len(paths))]:
        server.wait_until(lambda it: all(worker["state"] == "idle" for worker in it["workers"]))
        assert server.get(path).status == 200
    server.wait_for_full_strength(generation=1)
    assert server.get("/").status == 200
    return server.wait_until(lambda it: it["promotion"]["state"] == "waiting" and it)


def test_on_default_settings_a_broken_route_is_healed_and_kept_from_the_heir():
    with homemade() as server:
        assert len(refork_after(server, "/unseen")["molds"]) == 2
        with mix(server, "/unseen", check=False) as load:
            assert server.wait_for_event("healing", outcome="healed")["routes"] == ["GET /unseen"]
            server.wait_for_event("rolled", generation=0)
            load.wait_for(20)
            failures = len(load.failures)
            status = server.wait_for_full_strength(generation=1)
            load.wait_for(200)
            assert len(load.failures) == failures
        assert len(server.events("booting")) == 1
    assert kept_routes(status) == ["GET /unseen"]
    assert "healing" in [refork["cause"] for refork in status["reforks"]]


def test_a_route_that_hangs_is_healed():
    config = {"refork": {"after": [50]}, "timeouts": {"request": "2s"}, "workers": 4}
    with homemade(config) as server, mix(server, "/hangs", clients=1, check=False) as load:
        server.wait_for_event("healing", outcome="healed")
        wait_for_clean_run(load)


def test_one_older_mold_stays_until_each_route_that_went_into_the_new_one_has_come_again():
    with homemade(BRIEF) as server:
        refork_after(server, "/rare")
        for _ in range(2):
            server.get("/")
            server.command("promote")
        server.wait_until(lambda it: [mold["generation"] for mold in it["molds"]] == [0, 3])
        for path in ("/", "/rare"):
            server.get(path)
        server.wait_until(lambda it: [mold["generation"] for mold in it["molds"]] == [3])


def test_an_outage_changes_nothing():
    with homemade(BRIEF) as server:
        refork_after(server, "/broken")
        (server.directory / "outage").touch()
        with mix(server, "/broken", check=False) as load:
            server.wait_for_event("healing", outcome="unchanged")
            load.wait_for(300)
            status = server.wait_until(lambda it: not it["other_workers"] and it)
        assert (status["lineage"], kept_routes(status), server.events("undone")) == (0, [], [])
        assert len(server.events("healing", outcome="testing")) == 1


def test_an_apps_own_bug_is_no_reason_for_a_control_or_a_boot():
    with homemade(BRIEF, boot="ROUTES['/bug'] = lambda text: 1 / 0") as server:
        refork_after(server)
        assert {server.get("/bug").status for _ in range(10)} == {500}
        server.wait_until(lambda it: len(it["molds"]) == 1)
        assert (server.events("healing"), len(server.events("booting"))) == ([], 1)


def test_with_no_older_mold_left_nothing_is_booted():
    with homemade({"refork": {"probation": "0s"}}) as server:
        refork_after(server, "/broken")
        server.wait_until(lambda it: len(it["molds"]) == 1)
        (server.directory / "outage").touch()
        with mix(server, "/broken", check=False):
            server.wait_for_event("healing", outcome="untested")
        assert len(server.events("booting")) == 1


def test_reforks_stop_after_a_second_healing_until_a_reload():
    config = {"refork": {"probation": "0s", "after": [50]}}
    with homemade(config, boot=KEEPS_ROOT) as server:
        with mix(server, "/innocent", "/culprit", check=False) as load:
            server.wait_for_event("healing", 2, outcome="healed")
            wait_for_clean_run(load, 500)
            status = server.wait_until(lambda it: it["promotion"]["state"] == "blocked" and it)
        assert status["generation"] == 0
        server.command("reload")
        with mix(server):
            assert kept_routes(server.wait_for_full_strength(generation=1)) == []


def test_the_first_refork_waits_for_a_worker_that_would_not_keep_the_mold_that_booted():
    with homemade({**BRIEF, "workers": 2}) as server:
        ask(server, "/rare", *["/"] * 48)
        ask_the_other_worker(server, 45)
        ask_the_other_worker(server, 5)
        server.wait_for_full_strength(generation=1)
        ask(server, "/")
        server.wait_until(lambda it: [mold["generation"] for mold in it["molds"]] == [1])


def test_the_first_refork_waits_while_the_only_worker_in_use_would_keep_the_mold_that_booted():
    with homemade({**BRIEF, "workers": 2}) as server:
        ask(server, "/rare", *["/"] * 54)
        ask_the_other_worker(server, 50)
        server.wait_for_full_strength(generation=1)
        ask(server, "/")
        server.wait_until(lambda it: [mold["generation"] for mold in it["molds"]] == [1])
