"""Headless Chromium, which reaches nothing but 127.0.0.1."""

import contextlib
import itertools
import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import Daemon, wait_until

_FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1280,900 --remote-debugging-pipe "
    "--ignore-certificate-errors"
)


class Tab:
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
            if not byte:
                raise EOFError("Chromium has exited")
            message += byte
        return json.loads(message)

    def evaluate(self, script: str) -> Any:
        answer = self.call(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        return answer.get("result", {}).get("value")

    def wait_for(self, selector: str) -> None:
        loaded = f"document.readyState == 'complete' && !!document.querySelector({selector!r})"
        wait_until(lambda: self.evaluate(loaded), f"Chromium to show {selector}")


@contextlib.contextmanager
def chromium(scratch: Path) -> Iterator[Tab]:
    flags = [*_FLAGS.split(), f"--user-data-dir={scratch / 'profile'}"]
    flags.append("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
    if os.geteuid() == 0:
        flags.append("--no-sandbox")
    # Chromium wants the pipes as descriptors 3 and 4.
    command = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 >&2 </dev/null', "sh", *flags]
    pipe = subprocess.PIPE
    with Daemon(command, scratch / "chromium.log", stdin=pipe, stdout=pipe) as browser:
        yield Tab(browser.process)
