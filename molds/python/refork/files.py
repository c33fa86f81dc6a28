"""`wsgi.file_wrapper`: lets the monitor send a file by its descriptor."""

import io
import os
from inspect import unwrap
from stat import S_ISREG
from typing import Any, NamedTuple


class Span(NamedTuple):
    descriptor: int
    offset: int
    length: int


class FileWrapper:
    def __init__(self, filelike: Any, blksize: int = 64 * 1024) -> None:
        self.filelike = filelike
        self.blksize = blksize

    def __iter__(self) -> "FileWrapper":
        return self

    def __next__(self) -> bytes:
        block: bytes = self.filelike.read(self.blksize)
        if not block:
            raise StopIteration
        return block

    # With these three, Werkzeug goes straight to the range that a request asks for.

    def seekable(self) -> bool:
        if hasattr(self.filelike, "seekable"):
            return bool(self.filelike.seekable())
        return hasattr(self.filelike, "seek") and hasattr(self.filelike, "tell")

    def seek(self, *position: int) -> Any:
        return self.filelike.seek(*position)

    def tell(self) -> Any:
        return self.filelike.tell()

    def close(self) -> None:
        if hasattr(self.filelike, "close"):
            self.filelike.close()

    def span(self) -> Span | None:
        """The rest of the file, if `read` would return just what its descriptor holds."""
        # Having `fileno` proves nothing: GzipFile's is that of the compressed file. So find whose
        # method `read` is, which also sees through proxies such as Django's File.
        file = getattr(unwrap(self.filelike.read), "__self__", None)
        buffered = type(file) in (io.BufferedReader, io.BufferedRandom)
        if file is None or type(file.raw if buffered else file) is not io.FileIO:
            return None
        file.flush()
        status = os.fstat(file.fileno())
        # Files in /proc claim to be empty.
        if not S_ISREG(status.st_mode) or status.st_size <= file.tell():
            return None
        return Span(file.fileno(), file.tell(), status.st_size - file.tell())
