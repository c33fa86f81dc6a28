"""tempfile: a file or directory that a fork shares is removed when the lineage ends, not when one
process closes it or lets it go."""

import os
from contextlib import suppress
from typing import Any

from refork.adapters import Adapter

_CLOSER = "tempfile._TemporaryFileCloser"
_DIRECTORY = "tempfile.TemporaryDirectory"


class TemporaryFiles(Adapter):
    classes = (_CLOSER, _DIRECTORY)

    def at_each_fork(self) -> None:
        self.each(_CLOSER, self._hand_over_file)
        self.each(_DIRECTORY, self._hand_over_directory)

    def after_exit_handlers(self) -> None:
        """Remove this process's own files, as the interpreter's teardown would."""
        self.each(_CLOSER, _remove_if_own)

    def _hand_over_file(self, closer: Any) -> None:
        if _will_remove(closer):
            closer.delete = False
            self._remove_later(closer.name, tree=False)

    def _hand_over_directory(self, directory: Any) -> None:
        if getattr(directory, "_delete", True) and directory._finalizer.detach():
            directory._rmtree = lambda *arguments, **keywords: None
            self._remove_later(directory.name, tree=True)

    def _remove_later(self, name: str | bytes, *, tree: bool) -> None:
        with suppress(FileNotFoundError):
            self.inheritance.remove_later(os.path.abspath(os.fsdecode(name)), tree=tree)


def _remove_if_own(closer: Any) -> None:
    if _will_remove(closer):
        with suppress(FileNotFoundError):
            os.remove(closer.name)


def _will_remove(closer: Any) -> bool:
    # Since Python 3.12, a file can outlast its `close`.
    return bool(closer.delete and not getattr(closer, "cleanup_called", closer.close_called))
