"""Whether this Python lays its objects out as the levers expect."""

import sys

_NEWEST_KNOWN = (3, 15)


def is_usual() -> bool:
    """False for debug and free-threaded builds, other word sizes and unknown versions."""
    return (
        sys.implementation.name == "cpython"
        and sys.version_info[:2] <= _NEWEST_KNOWN
        and not set(sys.abiflags) & set("dt")
        and not hasattr(sys, "gettotalrefcount")
        and sys.byteorder == "little"
        and sys.getsizeof(object()) == 16
    )
