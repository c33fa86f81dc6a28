"""http.client: a kept-alive connection is closed while it is idle, and opens again on demand."""

from typing import Any

from refork.adapters import Adapter, _callers

_CONNECTION = "http.client.HTTPConnection"


class HttpClient(Adapter):
    classes = (_CONNECTION,)

    def before_fork(self) -> None:
        for connection in filter(_is_idle, self.instances(_CONNECTION)):
            # It has no lock. Its `close` lets other threads run while it still has the socket.
            if not _callers.is_inside("http.client") and (socket := connection.sock):
                connection.sock = None
                socket.close()


def _is_idle(connection: Any) -> bool:
    """A library that builds on it, as urllib3 does, knows better when it is in use."""
    state = vars(connection)
    response = state.get("_HTTPConnection__response")
    return (
        type(connection).__module__ == "http.client"
        and bool(state.get("sock") and connection.auto_open)
        and state.get("_HTTPConnection__state") == "Idle"
        and (response is None or response.isclosed())
        and _connects_by_itself(connection)
    )


def _connects_by_itself(connection: Any) -> bool:
    """Not if the app has given it a socket to somewhere else."""
    try:
        return bool(connection.sock.getpeername()[1] == connection.port)
    except (IndexError, OSError):
        return False
