"""Keeps users on a server until it has been through several generations."""

from collections.abc import Callable, Iterator

from .. import Client, Load, Server
from ..server import Json
from ..steps import has_reached
from .visitor import require

GENERATIONS = 3
CLIENTS = 4


def roll_under_load(
    server: Server, journey: Callable[[Client, int], None], last_visits: int = CLIENTS
) -> int:
    """The `last_visits` come once the last generation has workers."""
    with Load(server.address, journey, clients=CLIENTS, requests=20_000, seconds=660) as load:

        def over(status: Json) -> bool:
            are_all_pinned = all(worker["pinned_by"] for worker in status["workers"])
            is_held_up = status["generation"] >= GENERATIONS and are_all_pinned
            return has_reached(status, GENERATIONS) or is_held_up or bool(load.failures)

        server.wait_until(over, f"generation {GENERATIONS}", timeout=600)
        load.wait_for(CLIENTS)
    # Under load, a worker that a job has pinned may always have the next one already.
    server.wait_until(lambda status: has_reached(status, GENERATIONS), "the last jobs to end")
    done = len(load.results)

    def go_on(client: Client, number: int) -> None:
        journey(client, done + number)

    with Load(server.address, go_on, clients=CLIENTS, requests=last_visits) as last:
        last.join()
    return done + len(last.results)


def describe(server: Server, journeys: int) -> Iterator[str]:
    status = server.status()
    for refork in status["reforks"]:
        require(refork["outcome"] != "undone", f"a roll was undone: {refork['detail']}")
        sizes = (refork["pss_before_bytes"], refork["pss_after_bytes"])
        memory = " to ".join(f"{size / 2**20:.0f} MiB" if size else "?" for size in sizes)
        yield f"generation {refork['generation']}: {refork['detail']}; PSS {memory}"
    for finding in status["findings"]:
        require(finding["kind"] not in ("identity", "buffer", "timer"), f"a false alarm: {finding}")
        yield f"finding: {finding['kind']} {finding['subject']}"
    yield f"{journeys} visits by {CLIENTS} clients, {status['requests']} requests, none failed"


def require_only_planned_exits(server: Server) -> None:
    exits = {event["reason"] for event in server.events("worker_exit")}
    require(exits - {"heir", "extra"} == {"roll"}, f"not only reforks made workers leave: {exits}")
