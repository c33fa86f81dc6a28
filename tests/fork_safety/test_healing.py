"""A route that a refork breaks with no trace is found afterwards, and repaired."""

import pytest

from fork_safety.homemade import homemade, kept_routes, mix, wait_for_clean_run

# With no probation, healing alone can notice.
NO_PROBATION = {"refork": {"probation": "0s", "after": [50]}}
KEEPS_ROOT = "\nthreading.Thread(target=threading.Event().wait, daemon=True).start()\n"


def break_a_generation(server, molds=1):
    """Returns once the old mold has had its chance to leave."""
    for path in ["/unseen", *["/"] * 49]:
        server.wait_until(lambda it: all(worker["state"] == "idle" for worker in it["workers"]))
        assert server.get(path).status == 200
    server.wait_for_full_strength(generation=1)
    server.wait_until(
        lambda it: len(it["molds"]) == molds and it["promotion"]["state"] == "waiting"
    )


@pytest.mark.parametrize("boot", ["", KEEPS_ROOT], ids=["fresh-boot", "root"])
def test_on_default_settings_a_broken_route_is_healed_and_kept_from_the_heir(boot):
    with homemade(boot=boot) as server:
        break_a_generation(server, 2 if boot else 1)
        with mix(server, "/unseen", check=False) as load:
            assert server.wait_for_event("healing", outcome="healed")["routes"] == ["GET /unseen"]
            server.wait_for_event("rolled", generation=0)
            load.wait_for(20)
            failures = len(load.failures)
            status = server.wait_for_full_strength(generation=1)
            load.wait_for(200)
            assert len(load.failures) == failures
    assert kept_routes(status) == ["GET /unseen"]
    assert status["lineage"] == (0 if boot else 1)
    assert "healing" in [refork["cause"] for refork in status["reforks"]]


def test_a_route_that_hangs_is_healed():
    config = NO_PROBATION | {"timeouts": {"request": "2s"}, "workers": 4}
    with homemade(config) as server, mix(server, "/hangs", clients=1, check=False) as load:
        server.wait_for_event("healing", outcome="healed")
        wait_for_clean_run(load)


def test_an_outage_changes_nothing():
    with homemade({"refork": {"after": [50, "stop"]}}) as server:
        (server.directory / "outage").touch()
        with mix(server, "/broken", check=False) as load:
            server.wait_for_event("healing", outcome="unchanged")
            status = server.wait_until(lambda it: len(it["molds"]) == 1 and it)
            load.wait_for(300)
        assert (status["lineage"], status["generation"], kept_routes(status)) == (0, 1, [])
        assert len(server.events("healing", outcome="testing")) == 1


def test_no_clean_worker_is_booted_from_changed_files():
    with homemade() as server:
        break_a_generation(server)
        with (server.directory / "homemade.py").open("a") as source:
            source.write("\n")
        with mix(server, "/unseen", check=False):
            assert "homemade.py" in server.wait_for_event("healing", outcome="untested")["message"]
        assert len(server.events("booting")) == 1


def test_reforks_stop_after_a_second_healing_until_a_reload():
    with homemade(NO_PROBATION) as server:
        with mix(server, "/innocent", "/culprit", check=False) as load:
            server.wait_for_event("healing", 2, outcome="healed")
            wait_for_clean_run(load, 500)
            status = server.wait_until(lambda it: it["promotion"]["state"] == "blocked" and it)
        assert status["generation"] == 0
        server.command("reload")
        with mix(server):
            assert kept_routes(server.wait_for_full_strength(generation=1)) == []
