"""What a browser does that matters to a web app: cookies, forms and uploads."""

import re
import secrets
from collections.abc import Mapping
from urllib.parse import urlencode, urlsplit

from .. import Client, Response


class UnexpectedAnswerError(Exception):
    pass


def require(condition: object, complaint: str) -> None:
    if not condition:
        raise UnexpectedAnswerError(complaint)


def find(pattern: str, text: str) -> str:
    """The pattern's first group."""
    if match := re.search(pattern, text):
        return match[1]
    raise UnexpectedAnswerError(f"no {pattern} in {text[:500]!r}")


class Visitor:
    def __init__(self, client: Client, token_field: str) -> None:
        self._client = client
        self._token_field = token_field
        self._cookies: dict[str, str] = {}

    def get(self, path: str, expect: str = "") -> Response:
        response = self._send("GET", path, None, {}, 200)
        require(expect in response.text, f"{path} does not say {expect!r}")
        return response

    def submit(
        self,
        form: Response,
        path: str,
        fields: Mapping[str, str],
        files: Mapping[str, tuple[str, bytes]] | None = None,
    ) -> str:
        """Posts the fields with the form's CSRF token, and returns where that redirects to."""
        token = find(rf'name="{self._token_field}" value="([^"]+)"', form.text)
        fields = {**fields, self._token_field: token}
        if files:
            kind, body = _multipart(fields, files)
        else:
            kind, body = "application/x-www-form-urlencoded", urlencode(fields).encode()
        response = self._send("POST", path, body, {"Content-Type": kind}, 302)
        return str(urlsplit(response.headers["location"]).path)

    def _send(
        self, method: str, path: str, body: bytes | None, headers: dict[str, str], status: int
    ) -> Response:
        cookies = "; ".join(f"{name}={value}" for name, value in self._cookies.items())
        response = self._client.request(method, path, body, headers | {"Cookie": cookies})
        require(response.status == status, f"{method} {path} gave {response}, not {status}")
        for line in response.headers.get_all("set-cookie", []):
            name, _, value = line.partition(";")[0].partition("=")
            self._cookies[name] = value
        return response


def _multipart(
    fields: Mapping[str, str], files: Mapping[str, tuple[str, bytes]]
) -> tuple[str, bytes]:
    boundary = secrets.token_hex(16)
    parts = [(f'name="{name}"', value.encode()) for name, value in fields.items()]
    parts += [(f'name="{key}"; filename="{name}"', data) for key, (name, data) in files.items()]
    body = b"".join(
        f"--{boundary}\r\nContent-Disposition: form-data; {head}\r\n\r\n".encode() + data + b"\r\n"
        for head, data in parts
    )
    return f"multipart/form-data; boundary={boundary}", body + f"--{boundary}--\r\n".encode()
