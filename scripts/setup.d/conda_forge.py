"""Usage: conda_forge.py PREFIX LOCK SPEC...

Installs conda-forge's packages through the conda project's own library, so that the machine
needs no conda or micromamba. It keeps to the versions in the file LOCK, and prints those that it
has installed in the same form.
"""

import asyncio
import os
import sys
from pathlib import Path

import rattler


async def install(prefix: Path, lock: Path, specs: list[str]) -> None:
    machine = rattler.VirtualPackage.detect()
    versions = lock.read_text().split()
    records = await rattler.solve(
        ["conda-forge"], specs, virtual_packages=machine, constraints=versions
    )
    await rattler.install(records, prefix, prefix.parent / "conda-packages", show_progress=False)
    installed = sorted(f"{record.name.normalized}=={record.version}" for record in records)
    print(*installed, sep="\n", flush=True)


if __name__ == "__main__":
    asyncio.run(install(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
    # rattler's threads are still running, and can crash an interpreter that shuts down around them.
    os._exit(0)
