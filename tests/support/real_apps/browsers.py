"""curl and headless Chromium, each using Redmine as a person would."""

import base64
import contextlib
import itertools
import json
import os
import random
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import Daemon, wait_until
from .site import PASSWORD
from .visitor import find, require

_CHROMIUM_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1280,900 --remote-debugging-pipe"
)


def use_with_curl(url: str, scratch: Path) -> str:
    def curl(path: str, *args: str, data: bytes = b"") -> bytes:
        jar = str(scratch / "cookies")
        options = ["--silent", "--show-error", "--fail", "--location", "--noproxy", "*"]
        command = ["curl", *options, "--max-time", "60", "-b", jar, "-c", jar, *args, url + path]
        return subprocess.check_output(command, input=data)

    token = find(r'name="authenticity_token" value="([^"]+)"', curl("/login").decode())
    fields = (f"authenticity_token={token}", "username=user0", f"password={PASSWORD}")
    page = curl("/login", *(word for field in fields for word in ("--data-urlencode", field)))
    require(b">user0</a>" in page, "curl could not log in")

    # From a pipe, curl sends the body chunked and with Expect: 100-continue.
    api, upload = ("--user", f"user0:{PASSWORD}"), random.randbytes(2_000_000)
    binary = ("-X", "POST", "-T", "-", "-H", "Content-Type: application/octet-stream")
    stored = json.loads(curl("/uploads.json", *api, *binary, data=upload))["upload"]
    attachment = {"token": stored["token"], "filename": "curl.bin"}
    issue = {"issue": {"project_id": "project-0", "subject": "From curl", "uploads": [attachment]}}
    curl("/issues.json", *api, "--json", json.dumps(issue))
    download = curl(f"/attachments/download/{stored['id']}")
    require(download == upload, "curl's upload came back changed")
    return f"logged in, uploaded {len(upload):,} bytes in chunks and got the same back"


class _Tab:
    """Chromium's DevTools protocol: JSON messages, each ended by a NUL, over two pipes."""

    def __init__(self, process: subprocess.Popen[bytes]) -> None:
        assert process.stdin
        assert process.stdout
        self._orders, self._answers = process.stdin, process.stdout
        self._ids = itertools.count(1)
        self._session: dict[str, str] = {}
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", flatten=True, **target)

    def call(self, method: str, **params: object) -> Any:
        order = {"id": next(self._ids), "method": method, "params": params, **self._session}
        self._orders.write(json.dumps(order).encode() + b"\0")
        self._orders.flush()
        while (answer := self._receive()).get("id") != order["id"]:
            pass
        # A page that is just being replaced answers with an error, and so with no result.
        return answer.get("result", {})

    def _receive(self) -> Any:
        message = bytearray()
        while (byte := self._answers.read(1)) != b"\0":
            require(byte, "Chromium has exited")
            message += byte
        return json.loads(message)

    def evaluate(self, script: str) -> Any:
        answer = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        return answer.get("result", {}).get("value")

    def wait_for(self, selector: str) -> None:
        loaded = f"document.readyState == 'complete' && !!document.querySelector({selector!r})"
        wait_until(lambda: self.evaluate(loaded), f"Chromium to show {selector}")


@contextlib.contextmanager
def _chromium(scratch: Path) -> Iterator[_Tab]:
    flags = [*_CHROMIUM_FLAGS.split(), f"--user-data-dir={scratch / 'profile'}"]
    flags.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    # Chromium wants the pipes as descriptors 3 and 4.
    command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 >&2 </dev/null', "sh", *flags]
    pipe = subprocess.PIPE
    with Daemon(command, scratch / "chromium.log", stdin=pipe, stdout=pipe) as browser:
        yield _Tab(browser.process)


def use_with_chromium(url: str, scratch: Path, screenshot: Path | None) -> str:
    statuses: list[list[Any]] = []
    with _chromium(scratch) as tab:

        def arrive_at(selector: str) -> None:
            tab.wait_for(selector)
            entries = "performance.getEntries().filter(entry => 'responseStatus' in entry)"
            statuses.extend(tab.evaluate(f"{entries}.map(e => [e.name, e.responseStatus])"))

        # Redmine's own jQuery fills the forms, so this works only if its scripts have come.
        tab.call("Page.navigate", url=f"{url}/login")
        arrive_at("#username")
        tab.evaluate(f"$('#username').val('user1'); $('#password').val({PASSWORD!r})")
        tab.evaluate("$('#login-submit').click()")
        arrive_at("#loggedas")
        tab.call("Page.navigate", url=f"{url}/projects/project-0/issues/new")
        arrive_at("#issue_subject")
        tab.evaluate("$('#issue_subject').val('From Chromium'); $('[name=commit]').click()")
        arrive_at("#flash_notice")
        if screenshot:
            screenshot.write_bytes(base64.b64decode(tab.call("Page.captureScreenshot")["data"]))
    failed = [(name, status) for name, status in statuses if status != 200]
    require(not failed, f"Chromium could not load {failed}")
    return f"logged in and filed an issue, with {len(statuses)} pages and assets loaded"
