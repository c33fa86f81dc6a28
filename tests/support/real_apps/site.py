"""An app on disk, with all that any server needs to run it."""

import os
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from .. import Runtime, Server
from ..server import merge

# The seeds make user0 to user19.
USERS = 20
PASSWORD = "not-a-secret-password"


@dataclass(frozen=True)
class Site:
    directory: Path
    app: str
    runtime: Runtime
    env: Mapping[str, str] = field(default_factory=dict)
    is_asgi: bool = False

    @property
    def is_rack(self) -> bool:
        return self.app.endswith(".ru")

    def run(self, *args: str | Path) -> str:
        """Runs the site's interpreter, and returns what it printed."""
        command = [self.runtime.interpreter, *args]
        env = {**os.environ, **self.runtime.env, **self.env}
        result = subprocess.run(
            command, cwd=self.directory, env=env, capture_output=True, text=True, check=False
        )
        if result.returncode != 0:
            raise ChildProcessError(f"{command} failed:\n{result.stdout[-2000:]}{result.stderr}")
        return result.stdout

    def serve(self, config: Mapping[str, Any], **options: Any) -> Server:
        own = {"directory": self.directory, "env": self.env}
        return Server(self.app, merge(own, config), runtime=self.runtime, **options)
