"""curl, nghttp and headless Chromium, each using Redmine over HTTP/2 as a person would.

Each calls `upheaval` halfway.
"""

import base64
import json
import random
import re
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .. import tls
from ..chromium import chromium
from .site import PASSWORD
from .visitor import find, require


def use_with_curl(url: str, scratch: Path, upheaval: Callable[[], None]) -> str:
    def curl(path: str, *args: str, data: bytes = b"") -> bytes:
        jar = str(scratch / "cookies")
        options = ["--silent", "--show-error", "--fail", "--location", "--noproxy", "*"]
        options += ["--compressed", "--cacert", str(tls.trusted(scratch)), "-w", "%{http_version}"]
        command = ["curl", *options, "--max-time", "60", "-b", jar, "-c", jar, *args, url + path]
        output = subprocess.check_output(command, input=data)
        require(output.endswith(b"2"), "curl was not on HTTP/2")
        return output[:-1]

    token = find(r'name="authenticity_token" value="([^"]+)"', curl("/login").decode())
    fields = (f"authenticity_token={token}", "username=user0", f"password={PASSWORD}")
    page = curl("/login", *(word for field in fields for word in ("--data-urlencode", field)))
    require(b">user0</a>" in page, "curl could not log in")

    upheaval()

    # From a pipe, curl sends the body with no length.
    api, upload = ("--user", f"user0:{PASSWORD}"), random.randbytes(2_000_000)
    binary = ("-X", "POST", "-T", "-", "-H", "Content-Type: application/octet-stream")
    stored = json.loads(curl("/uploads.json", *api, *binary, data=upload))["upload"]
    attachment = {"token": stored["token"], "filename": "curl.bin"}
    issue = {"issue": {"project_id": "project-0", "subject": "From curl", "uploads": [attachment]}}
    curl("/issues.json", *api, "--json", json.dumps(issue))
    download = curl(f"/attachments/download/{stored['id']}")
    require(download == upload, "curl's upload came back changed")
    return f"logged in, uploaded {len(upload):,} bytes and got the same back"


def use_with_nghttp(url: str, upheaval: Callable[[], None]) -> str:
    def statuses() -> list[str]:
        command = [
            "nghttp",
            "--null-out",
            "--get-assets",
            "--stat",
            "--timeout=60",
            f"{url}/projects",
        ]
        table = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        return re.findall(r"^ *\d+ +\+.* (\d+) +\S+ /\S*$", table, re.MULTILINE)

    before = statuses()
    upheaval()
    seen = before + statuses()
    require(len(before) > 3 and seen == ["200"] * 2 * len(before), f"nghttp got {seen}")
    return f"loaded a page and its {len(before) - 1} assets, twice"


def use_with_chromium(
    url: str, scratch: Path, upheaval: Callable[[], None], screenshot: Path | None
) -> str:
    statuses: list[list[Any]] = []
    with chromium(scratch) as tab:

        def arrive_at(selector: str) -> None:
            tab.wait_for(selector)
            entries = "performance.getEntries().filter(entry => 'responseStatus' in entry)"
            # What came from the cache has no protocol.
            facts = "e => [e.name, e.responseStatus, e.nextHopProtocol || !e.transferSize && 'h2']"
            statuses.extend(tab.evaluate(f"{entries}.map({facts})"))

        # Redmine's own jQuery fills the forms, so this works only if its scripts have come.
        tab.call("Page.navigate", url=f"{url}/login")
        arrive_at("#username")
        tab.evaluate(f"$('#username').val('user1'); $('#password').val({PASSWORD!r})")
        tab.evaluate("$('#login-submit').click()")
        arrive_at("#loggedas")
        tab.call("Page.navigate", url=f"{url}/projects/project-0/issues/new")
        arrive_at("#issue_subject")
        upheaval()
        tab.evaluate("$('#issue_subject').val('From Chromium'); $('[name=commit]').click()")
        arrive_at("#flash_notice")
        if screenshot:
            screenshot.write_bytes(base64.b64decode(tab.call("Page.captureScreenshot")["data"]))
    failed = [entry for entry in statuses if entry[1:] != [200, "h2"]]
    require(not failed, f"Chromium could not load {failed}")
    return f"logged in and filed an issue, with {len(statuses)} pages and assets loaded"
