"""Usage: conda_forge.py PREFIX SPEC...

Installs conda-forge's packages through the conda project's own library, so that the machine
needs no conda or micromamba.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(prefix: Path, specs: list[str]) -> None:
    machine = rattler.VirtualPackage.detect()
    records = await rattler.solve(["conda-forge"], specs, virtual_packages=machine)
    await rattler.install(records, prefix, prefix.parent / "conda-packages", show_progress=False)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), sys.argv[2:]))
    # rattler's threads are still running, and can crash an interpreter that shuts down around them.
    os._exit(0)
