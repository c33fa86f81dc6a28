"""A response's status and headers, checked and laid out as the monitor takes them."""

from refork.wire import MAX_PAYLOAD

# Leaves room for a Content-Length.
_MAX_HEAD = MAX_PAYLOAD - 64
_TOO_LARGE = f"the response's headers take over {_MAX_HEAD} bytes"

# Parsed once, since an app has few.
KNOWN_STATUSES: dict[str, tuple[int, str]] = {}


def parse_status(status: str) -> tuple[int, str]:
    if not isinstance(status, str):
        raise TypeError(f"a WSGI status is a str such as '200 OK', not {status!r}")
    code, _, reason = status.partition(" ")
    if not (len(code) == 3 and code.isascii() and code.isdigit() and code >= "100"):
        raise ValueError(f"a WSGI status looks like '200 OK', not {status!r}")
    if len(KNOWN_STATUSES) < 256:
        KNOWN_STATUSES[status] = int(code), reason
    return int(code), reason


def encode(fields: list[str]) -> bytes:
    """`fields` ends in an empty string, so that each of the others is followed by a NUL."""
    try:
        strings = "\0".join(fields).encode("latin-1")
    except (TypeError, UnicodeEncodeError):
        wrong = next(f for f in fields if not isinstance(f, str) or max(f, default="") > "\xff")
        raise TypeError(f"WSGI headers are made of Latin-1 str, and {wrong!r} is not") from None
    if strings.count(0) >= len(fields):
        raise ValueError("a response header contains a NUL")
    if len(strings) > _MAX_HEAD:
        raise ValueError(_TOO_LARGE)
    return strings


def encode_pairs(fields: list[bytes]) -> bytes:
    """The same for ASGI. The monitor finds a NUL by the count."""
    try:
        strings = b"\0".join(fields)
    except TypeError:
        wrong = next(field for field in fields if not isinstance(field, bytes))
        raise TypeError(f"ASGI headers are made of bytes, and {wrong!r} is not") from None
    if len(strings) > _MAX_HEAD:
        raise ValueError(_TOO_LARGE)
    return strings


def headers_of(strings: bytes) -> dict[bytes, bytes]:
    """Of an encoded head, in lower case."""
    fields = strings.lower().split(b"\0")
    return dict(zip(fields[1::2], fields[2::2], strict=False))
