"""An app can put a fork off, or rule a worker out."""

from concurrent.futures import ThreadPoolExecutor
from textwrap import indent

from fork_safety.promotions import refuse_promotion, running_request, wait_at_gate, wait_for_arrival
from support.python_apps import findings, probe, run
from support.steps import open_gate

GUARDED_THREAD = f"""
import threading
state = "before"

def guarded():
    global state
    with refork.prevent_fork():
        state = "halfway"
{indent(wait_at_gate("guard"), " " * 8)}
        with refork.prevent_fork():
            state = "after"
"""


def enter_guard(server):
    run(server, "threading.Thread(target=guarded).start()")
    wait_for_arrival(server, "guard")


def is_promoting(status):
    return any(worker["state"] == "promoting" for worker in status["workers"])


def test_a_promotion_waits_for_a_guarded_block():
    config = {"workers": 2, "timeouts": {"spawn": "2m"}}
    with probe(config, boot=GUARDED_THREAD) as server, ThreadPoolExecutor(1) as background:
        enter_guard(server)
        promotion = background.submit(server.command, "promote")
        server.wait_until(is_promoting)
        assert run(server, "result = state") == "before"
        open_gate(server, "guard")
        promotion.result()
        assert run(server, "with refork.prevent_fork(): result = state") == "after"


def test_a_promotion_gives_up_on_a_guard_that_stays_held():
    with probe(boot=GUARDED_THREAD) as server:
        enter_guard(server)
        assert "prevent_fork" in refuse_promotion(server)
        assert run(server, "with refork.prevent_fork(): result = state") == "halfway"
        open_gate(server, "guard")
        server.command("promote")
        assert run(server, "result = state") == "after"


def test_a_threaded_worker_finishes_its_requests_before_it_forks():
    config = {"workers": 2, "threads": 2, "timeouts": {"spawn": "2m"}}
    with probe(config, boot="running = []") as server, ThreadPoolExecutor(1) as background:
        run(server, "running.append('earlier')")
        with running_request(server, "slow", "running.append('slow')"):
            promotion = background.submit(server.command, "promote")
            status = server.wait_until(lambda status: is_promoting(status) and status)
            (candidate,) = (each for each in status["workers"] if each["state"] == "promoting")
            assert (candidate["running"], len(status["molds"])) == (1, 1)
        promotion.result()
        assert run(server, "result = running") == ["earlier", "slow"]


def test_a_promotion_gives_up_on_a_request_that_does_not_finish():
    with probe({"threads": 2}) as server, running_request(server, "slow"):
        assert "requests" in refuse_promotion(server)
        assert run(server, "result = 'served'") == "served"


def test_a_marked_worker_is_passed_over():
    with probe({"workers": 2}, boot="tainted = []") as server:
        run(server, "refork.no_longer_fork_safe(); tainted.append(1)")
        server.command("promote")
        assert run(server, "result = tainted") == []


def test_status_gives_the_reason_when_every_worker_is_marked():
    with probe() as server:
        run(server, "refork.no_longer_fork_safe('holds the GPU')")
        assert "holds the GPU" in refuse_promotion(server)
        assert findings(server, "marked")[0]["blocks"]
        server.command("kill", 0)
        server.wait_for_full_strength()
        server.command("promote")


def test_a_mark_made_at_boot_covers_every_worker():
    with probe({"workers": 2}, boot="refork.no_longer_fork_safe('at boot')") as server:
        assert "at boot" in refuse_promotion(server)


def test_a_mark_made_in_before_fork_stops_that_very_promotion():
    hooks = """
        import os, refork

        def before_fork(server):
            if os.path.exists("mark"):
                refork.no_longer_fork_safe("last moment")
    """
    with probe(hooks=hooks) as server:
        (server.directory / "mark").touch()
        assert "last moment" in refuse_promotion(server)
