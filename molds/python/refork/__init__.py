"""What an app can tell refork about forking. Both calls are harmless under any other server."""

from refork.guard import no_longer_fork_safe, prevent_fork

__all__ = ["no_longer_fork_safe", "prevent_fork"]
