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
