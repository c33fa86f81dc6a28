"""Follows a mold's size from generation to generation."""

from collections.abc import Callable
from pathlib import Path

from .server import Server


def mold_sizes(server: Server, generations: int, serve: Callable[[], object]) -> list[int]:
    """The bytes that each mold holds beside files. `serve` runs before each promotion."""
    sizes = []
    for generation in range(1, generations + 1):
        serve()
        server.command("promote")
        status = server.status()
        assert status["generation"] == generation
        memory = Path(f"/proc/{status['mold']['pid']}/status").read_text()
        sizes.append(int(memory.partition("RssAnon:")[2].split()[0]) * 1024)
    return sizes


def assert_old_garbage_is_bounded(server: Server, sizes: list[int]) -> None:
    """For an app whose garbage would by now be larger than its heap."""
    half = len(sizes) // 2
    assert max(sizes[half:]) < min(1.15 * max(sizes[:half]), 1.6 * sizes[2])
    assert 2 <= len(server.events("full_collection")) <= len(sizes) // 5


def copied_by_a_refork(server: Server) -> float:
    """What a refork adds to the server's PSS, as a share. The old mold must stay meanwhile."""
    server.command("promote")
    status = server.status()
    assert len(status["molds"]) == 2
    refork = status["reforks"][-1]
    return float(refork["pss_after_bytes"] / refork["pss_before_bytes"] - 1)
