"""As much of S3 as Active Storage needs for small files. It checks no signature."""

import hashlib
import io
import re
from typing import NamedTuple
from xml.etree import ElementTree
from xml.sax.saxutils import escape

from .base import Mock, Reply, Request, chunks

_XML = {"Content-Type": "application/xml"}


class Stored(NamedTuple):
    body: bytes
    content_type: str


class S3(Mock):
    """Give the SDK `url` as its endpoint, with path-style addressing. Every bucket exists."""

    def __init__(self) -> None:
        # By `BUCKET/KEY`.
        self.objects: dict[str, Stored] = {}
        super().__init__()

    def answer(self, request: Request) -> Reply:
        bucket, _, key = request.path[1:].partition("/")
        name = f"{bucket}/{key}"
        match request.method, bool(key):
            case "PUT", True:
                return self._put(name, request)
            case "GET" | "HEAD", True:
                return self._get(name, request.headers["Range"])
            case "DELETE", True:
                self.objects.pop(name, None)
                return Reply(204)
            case "GET", False:
                return self._list(bucket, request.query.get("prefix", ""))
            case "POST", False if "delete" in request.query:
                for each in ElementTree.fromstring(request.body).iterfind(".//{*}Key"):
                    self.objects.pop(f"{bucket}/{each.text}", None)
                return Reply(200, b"<DeleteResult/>", _XML)
        return _error(501, "NotImplemented")

    def _put(self, name: str, request: Request) -> Reply:
        body = request.body
        if "aws-chunked" in request.headers.get("Content-Encoding", ""):
            body = b"".join(chunks(io.BytesIO(body)))
        self.objects[name] = Stored(body, request.headers["Content-Type"] or "binary/octet-stream")
        return Reply(200, b"", {"ETag": _etag(body)})

    def _get(self, name: str, wanted: str | None) -> Reply:
        if (stored := self.objects.get(name)) is None:
            return _error(404, "NoSuchKey")
        headers = {"Content-Type": stored.content_type, "ETag": _etag(stored.body)}
        if not (span := re.fullmatch(r"bytes=(\d*)-(\d*)", wanted or "")):
            return Reply(200, stored.body, headers)
        size = len(stored.body)
        first = int(span[1]) if span[1] else max(size - int(span[2]), 0)
        last = min(int(span[2]), size - 1) if span[1] and span[2] else size - 1
        if first > last:
            return _error(416, "InvalidRange")
        headers["Content-Range"] = f"bytes {first}-{last}/{size}"
        return Reply(206, stored.body[first : last + 1], headers)

    def _list(self, bucket: str, prefix: str) -> Reply:
        contents = "".join(
            f"<Contents><Key>{escape(name.partition('/')[2])}</Key>"
            f"<Size>{len(stored.body)}</Size></Contents>"
            for name, stored in sorted(self.objects.copy().items())
            if name.startswith(f"{bucket}/{prefix}")
        )
        listing = f"<ListBucketResult><IsTruncated>false</IsTruncated>{contents}</ListBucketResult>"
        return Reply(200, listing.encode(), _XML)


def _etag(body: bytes) -> str:
    return f'"{hashlib.md5(body).hexdigest()}"'


def _error(status: int, code: str) -> Reply:
    return Reply(status, f"<Error><Code>{code}</Code></Error>".encode(), _XML)
