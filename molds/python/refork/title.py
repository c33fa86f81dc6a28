"""The process title, as `ps` shows it."""

from contextlib import suppress
from pathlib import Path

# Where arg_start is in /proc/self/stat, counting from the field after the command's name.
_ARG_START = 45


def set_title(title: str) -> None:
    """Overwrite the process's arguments, which Python copied at start-up and no longer reads."""
    # A sandbox may forbid this, and a title is not worth failing for.
    with suppress(OSError, ValueError):
        fields = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()
        start, end = map(int, fields[_ARG_START : _ARG_START + 2])
        with open("/proc/self/mem", "r+b", buffering=0) as memory:
            memory.seek(start)
            memory.write(title.encode()[: end - start - 1].ljust(end - start, b"\0"))
