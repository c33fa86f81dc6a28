"""logging: buffered records are written before a fork, so that only one process has them."""

from contextlib import suppress
from typing import Any

from refork.adapters import Adapter

_HANDLER = "logging.Handler"


class Handlers(Adapter):
    classes = (_HANDLER,)

    def before_fork(self) -> None:
        self.each(_HANDLER, _flush)


def _flush(handler: Any) -> None:
    with suppress(OSError, ValueError):  # Closed, or its reader has gone.
        handler.flush()
