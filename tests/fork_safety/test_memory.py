"""A leak in one worker is not handed down the generations."""

import contextlib
import os
from pathlib import Path

from fork_safety.promotions import refuse_promotion, running_request
from support import Load
from support.python_apps import probe, run

MIB = 1 << 20
BOOT = """
    from mmap import MAP_POPULATE, MAP_PRIVATE, mmap
    kept = []

    def leak(mib):
        kept.append(mmap(-1, mib << 20, MAP_PRIVATE | MAP_POPULATE))
"""
LEAK = "leak({}); result = len(kept)".format


def test_a_worker_that_has_crept_far_past_its_peers_is_never_promoted():
    with probe({"workers": 2}, boot=BOOT) as server:
        with running_request(server, "other"):
            for step in range(1, 5):
                run(server, LEAK(40))
                size = step * 40 * MIB
                server.wait_until(lambda it, size=size: it["memory"]["private_bytes"] > size)
        server.command("promote")
        assert run(server, "result = len(kept)") == 0


def test_a_large_model_that_a_request_loads_once_is_shared_and_is_no_leak():
    def predict(client, _):
        return client.post("/", b"kept or leak(700); result = len(kept)")

    with probe({"workers": 2, "refork": {"after": [50]}}, boot=BOOT) as server:
        with Load(server.address, predict, clients=1, pause=0.005):
            server.wait_for_full_strength(generation=3)
        status = server.status()
        assert {event["cause"] for event in server.events("refork")} == {"threshold"}
        assert status["memory"]["pss_bytes"] < 900 * MIB
        assert server.events("worker_memory") == []


def test_a_retired_worker_may_not_go_on_growing():
    grow = "while not time.sleep(0.1): leak(2)"
    code = f"""
        import threading
        threading.Thread(target=exec, args=["import time\\n{grow}", globals()]).start()
        result = os.getpid()
    """
    with probe({"limits": {"worker_memory": "30MiB"}}, boot=BOOT) as server:
        pid = run(server, code)
        assert server.wait_for_event("worker_exit", pid=pid)["reason"] == "memory"
        assert server.events("worker_memory", pid=pid)[-1]["bytes"] < 200 * MIB


def test_the_figures_of_a_refork_cover_every_process():
    ballast = "threading.Thread(target=threading.Event().wait, daemon=True).start(); leak(60)"
    with probe({"workers": 2}, boot=f"{BOOT}\n    import threading; {ballast}") as server:
        with running_request(server, "one", "kept.clear()"):
            run(server, "kept.clear()")
        server.command("promote")
        # Only the root, which stays for its thread, has the ballast.
        refork = server.status()["reforks"][-1]
        assert min(refork["pss_before_bytes"], refork["pss_after_bytes"]) > 60 * MIB


def test_a_worker_past_the_molds_limit_is_never_promoted():
    with probe({"limits": {"mold_memory": "100MiB"}}, boot=BOOT) as server:
        run(server, LEAK(100))
        assert "limits.mold_memory" in refuse_promotion(server)


def test_inherited_memory_does_not_count_against_a_worker():
    with probe({"limits": {"worker_memory": "50MiB"}}, boot=f"{BOOT}\n    leak(100)") as server:
        (worker,) = server.worker_pids()
        assert run(server, "result = os.getpid()") == worker
        server.command("promote")
        assert server.wait_for_event("worker_exit", pid=worker)["reason"] == "roll"


def test_a_limit_that_fresh_workers_already_pass_is_named_and_does_not_spin():
    hooks = "def after_worker_fork(server, worker): __import__('probe').scope['leak'](20)"
    with probe({"limits": {"worker_memory": "10MiB"}}, boot=BOOT, hooks=hooks) as server:
        server.wait_for_event("memory_limit_low")
        served_by = {run(server, "result = os.getpid()") for _ in range(100)}
        assert len(served_by) < 10


def grow_to_the_limit(server):
    """Leaves a worker of generation 1 past a limit of 120 MiB, half of it by inheritance."""
    run(server, LEAK(60))
    server.command("promote")
    assert run(server, LEAK(60)) == 2


def test_past_the_limit_the_pool_goes_back_to_its_root_with_no_failed_request():
    thread = (
        "import threading; threading.Thread(target=threading.Event().wait, daemon=True).start()"
    )
    with probe({"limits": {"mold_memory": "120MiB"}}, boot=f"{BOOT}\n    {thread}") as server:
        grow_to_the_limit(server)
        with Load(server.address, lambda client, _: client.post(), pause=0.02):
            server.command("promote", check=False)
            server.wait_for_event("rolled", generation=0)
        status = server.status()
        assert (status["lineage"], status["reforks"][-1]["cause"]) == (0, "mold_memory")
        assert run(server, "result = len(kept)") == 0


def test_past_the_limit_with_no_root_reforks_end_and_nothing_boots():
    with probe({"limits": {"mold_memory": "120MiB"}}, boot=BOOT) as server:
        grow_to_the_limit(server)
        server.wait_for_event("mold_exit", generation=0)
        assert "limits.mold_memory" in refuse_promotion(server)
        assert (server.status()["generation"], len(server.events("booting"))) == (1, 1)


def test_a_leak_of_2_mib_a_request_runs_5000_requests_in_bounded_memory():
    """With the default limits. The requests leak 10,000 MiB in all."""
    largest = 0

    def leak(client, number):
        nonlocal largest
        response = client.post("/", b"leak(2); result = os.getpid()")
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            pages = int(Path(f"/proc/{response.json()}/statm").read_text().split()[1])
            largest = max(largest, pages * os.sysconf("SC_PAGE_SIZE"))
        return response

    with probe({"workers": 2, "refork": {"after": [50, 100]}}, boot=BOOT) as server:
        with Load(server.address, leak, clients=2, requests=5000, pause=0.005) as load:
            load.join()
        assert len(load.results) == 5000
        assert len(server.events("booting")) == 1
    assert 0 < largest < 1536 * MIB
