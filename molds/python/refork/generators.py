"""Random generators, which would give the same numbers in every fork."""

import sys


def reseed() -> None:
    for name in ("random", "numpy.random"):
        if seed := getattr(sys.modules.get(name), "seed", None):
            seed()
