"""A pool that no heir can help runs as plain preforking, and says so once."""

from fork_safety.homemade import homemade, mix
from support import CACHE, Load, runtimes

LIFESPAN = """
import asyncio, threading

async def app(scope, receive, send):
    if scope["type"] == "lifespan":
        await receive()
        threading.Thread(target=threading.Event().wait, daemon=True).start()
        await send({"type": "lifespan.startup.complete"})
        await receive()
        return await send({"type": "lifespan.shutdown.complete"})
    await send({"type": "http.response.start", "status": 200})
    await send({"type": "http.response.body", "body": b"ok"})
"""
PAGES = [f"/page-{letter}" for letter in "abcdefghij"]


def assert_blocked_with_no_extra_worker(server, load):
    server.wait_for_event("promotion_failed", blocked=True)
    heirs = len(server.events("heir"))
    load.wait_for(500)
    status = server.status()
    assert (status["generation"], status["promotion"]["state"]) == (0, "blocked")
    assert (
        len(server.events("promotion_failed", blocked=True)) == len(server.events("finding")) == 1
    )
    assert {event["id"] for event in server.events("worker_ready")} == {0, 1}
    assert len(server.events("heir")) == heirs
    return heirs


def test_an_obstacle_that_every_route_makes_is_tried_on_the_pools_own_workers_alone():
    boot = f"ROUTES.update(dict.fromkeys({PAGES}, thread))\n"
    with homemade(boot=boot) as server, mix(server, *PAGES) as load:
        assert assert_blocked_with_no_extra_worker(server, load) <= 1


def test_a_harmless_probe_brings_no_extra_heir_while_a_worker_is_unused():
    """No route is known for a native thread, so the heir must be a fresh worker."""
    boot = f"ROUTES.update(dict.fromkeys({PAGES}, lambda it: native_thread() and thread(it)))\n"
    with homemade({"workers": 6}, boot=boot) as server:
        server.wait_for_full_strength()
        server.get("/")
        with mix(server, *PAGES, clients=1):
            server.wait_for_event("promotion_failed", blocked=True)
        assert server.events("heir")
        assert {event["id"] for event in server.events("worker_ready")} == set(range(6))


def test_an_obstacle_on_most_of_the_traffic_gets_no_heir():
    with homemade() as server, mix(server, "/", *["/thread"] * 9) as load:
        assert assert_blocked_with_no_extra_worker(server, load) == 0


def test_what_the_lifespan_holds_is_blamed_on_no_route(serve):
    config = {"refork": {"after": "auto"}}
    server = serve("app:app", config, runtime=runtimes.PYTHON, files={"app.py": LIFESPAN})
    with Load(server.address, "/") as load:
        assert assert_blocked_with_no_extra_worker(server, load) == 0
    (finding,) = server.status()["findings"]
    assert (finding["route"], "lifespan" in finding["detail"]) == (None, True)


def test_a_thread_that_the_kernel_runs_for_the_loop_is_not_the_apps(serve):
    """This uvloop's loop polls through io_uring, wherever the kernel allows that."""
    config = {"refork": {"probation": "0s"}, "env": {"PYTHONPATH": CACHE / "pylib/uvloop-0.21"}}
    app = LIFESPAN.replace(
        "threading.Thread(", "assert __import__('uvloop').__version__ < '0.22' #"
    )
    server = serve("app:app", config, runtime=runtimes.PYTHON, files={"app.py": app})
    server.get("/")
    server.command("promote")
    server.wait_for_event("mold_exit", generation=0)
    assert (server.status()["findings"], server.events("finishing")) == ([], [])
