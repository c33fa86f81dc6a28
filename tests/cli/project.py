"""An app's directory, used as a person would: commands run in it, with no --control."""

import contextlib
import json
import os
import signal
import subprocess
import tempfile
from pathlib import Path

from support import PATIENCE, Client, Daemon, binary, wait_until
from support.server import AMBIENT

RACK_APP = 'run ->(_env) { [200, {}, ["rack"]] }\n'
WSGI_APP = """\
import sys

def app(environ, start_response):
    start_response("200 OK", [])
    return [sys.prefix.encode()]
"""
SMALL = ("--listen", "127.0.0.1:0", "--workers", "1")


class Project(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.root = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="refork-")))
        self.directory = self.root / "app"
        self.directory.mkdir()
        self.env = {"XDG_RUNTIME_DIR": str(self.root), "HOME": str(self.root)}

    def write(self, files):
        for name, text in files.items():
            (self.directory / name).parent.mkdir(parents=True, exist_ok=True)
            (self.directory / name).write_text(text)

    def _command(self, command, directory):
        # A shell names the directory in PWD, with its symlinks.
        variables = {**self.env, "PWD": directory}
        unset = [f"--unset={name}" for name in AMBIENT]
        return [
            "env",
            *unset,
            *(f"{k}={v}" for k, v in variables.items()),
            *map(os.fspath, command),
        ]

    def run(self, *command, check=True, cwd=None):
        cwd = cwd or self.directory
        result = subprocess.run(
            self._command(command, cwd),
            cwd=cwd,
            capture_output=True,
            text=True,
            timeout=2 * PATIENCE,
            check=False,
        )
        assert result.returncode == 0 or not check, result.stdout + result.stderr
        return result

    def refork(self, *args, **options):
        return self.run(binary(), *args, **options)

    def start(self, *command, **popen):
        """Starts a server, and returns once it has a worker."""
        command = self._command(command, self.directory)
        output = self.root / "output.log"
        daemon = Daemon(command, output, None, signal.SIGINT, cwd=self.directory, **popen)
        self.enter_context(daemon)

        def is_serving():
            daemon.require_running()
            answer = self.refork("status", "--json", check=False)
            return answer.returncode == 0 and json.loads(answer.stdout)["state"] == "running"

        wait_until(is_serving, "the server to run")
        return daemon

    def status(self):
        return json.loads(self.refork("status", "--json").stdout)

    def get(self, path="/"):
        with Client(self.status()["listen"][0]) as client:
            response = client.get(path)
        assert response.status == 200
        return response.text
