import contextlib
import json
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from support import APPS, PATIENCE, binary, runtimes, wait_until

SOURCES = {
    "ruby": ("faults.ru", "faults.ru", runtimes.RUBY),
    "python": ("faults.py", "faults:application", runtimes.PYTHON),
}


class Project:
    """An app's directory, in which `check` and `tune` run. They must leave nothing behind."""

    def __init__(self, directory, scratch, language, peer_port):
        source, app, runtime = SOURCES[language]
        shutil.copy(APPS / "advice" / source, directory)
        self.directory, self.scratch, self.peer_port = directory, scratch, peer_port
        self.config = {"app": app, **runtime.config()}
        self.configure()

    def configure(self, **changes):
        self.config |= changes
        self.write("refork.yml", json.dumps(self.config))

    def write(self, name, content):
        (self.directory / name).write_bytes(
            content.encode() if isinstance(content, str) else content
        )

    def read(self, name):
        return (self.directory / name).read_text()

    @contextlib.contextmanager
    def start(self, *args):
        env = os.environ | {"TMPDIR": str(self.scratch), "PEER_PORT": str(self.peer_port)}
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        with subprocess.Popen([binary(), *args], cwd=self.directory, env=env, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *args):
        with self.start(*args) as process:
            output, errors = process.communicate(timeout=4 * PATIENCE)
        self.assert_clean()
        return subprocess.CompletedProcess(args, process.returncode, output, errors)

    def check(self, *urls, args=()):
        """The JSON report, with the exit status as `exit`."""
        result = self.run("check", "--json", *(f"--url={url}" for url in urls), *args)
        assert result.stdout, result.stderr
        return json.loads(result.stdout) | {"exit": result.returncode}

    def processes(self):
        """Those that run in the app's directory: the command, its monitor, molds and workers."""
        found = []
        for link in Path("/proc").glob("[0-9]*/cwd"):
            with contextlib.suppress(OSError):
                if link.readlink() == self.directory:
                    found.append(int(link.parent.name))
        return found

    def assert_clean(self):
        wait_until(lambda: not self.processes(), "the private server to be gone")
        assert list(self.scratch.iterdir()) == []


@pytest.fixture
def project(tmp_path):
    """Makes a `Project` in a language. Its connections go to a listener that says nothing."""
    with socket.create_server(("127.0.0.1", 0)) as peer, tempfile.TemporaryDirectory() as scratch:
        port = peer.getsockname()[1]
        yield lambda language="python": Project(tmp_path.resolve(), Path(scratch), language, port)
