"""The interpreters that scripts/setup installs. Using a missing one is an error."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from .paths import CACHE, required


@dataclass(frozen=True)
class Runtime:
    name: str
    interpreter: Path
    # Folders of CACHE/rubylib, which go before the interpreter's own gems.
    libraries: tuple[str, ...] = ()

    def with_libraries(self, *names: str) -> "Runtime":
        """Of `rack3`, `async2` and `redis-client`."""
        return replace(self, name="+".join((self.name, *names)), libraries=self.libraries + names)

    @property
    def env(self) -> dict[str, str]:
        folders = [str(required(CACHE / "rubylib" / name)) for name in self.libraries]
        return {"RUBYLIB": ":".join(folders)} if folders else {}

    def config(self) -> dict[str, Any]:
        return {"interpreter": str(required(self.interpreter)), "env": self.env}

    def __str__(self) -> str:
        return self.name


# The distribution's Ruby and gems: Rack 2, Active Record, Sinatra, async 1, pg, redis, Sequel.
RUBY = Runtime("ruby-rack2", Path("/usr/bin/ruby"))
RUBY_RACK3 = Runtime("ruby-rack3", RUBY.interpreter, ("rack3",))
RUBY_3_3 = Runtime("ruby-3.3", CACHE / "ruby-3.3/bin/ruby", ("rack3",))
RUBY_3_4 = Runtime("ruby-3.4", CACHE / "ruby-3.4/bin/ruby", ("rack3",))
RUBY_4 = Runtime("ruby-4.0", CACHE / "ruby-4.0/bin/ruby", ("rack3", "async2"))
RUBIES = (RUBY, RUBY_RACK3, RUBY_4)

# The machine's python3, in a virtualenv with scripts/packages/*.pip. The others are bare.
PYTHON = Runtime("python", CACHE / "venv/bin/python")
PYTHON_OLDEST = Runtime("python-3.10", CACHE / "python-3.10/bin/python")
PYTHON_3_13 = Runtime("python-3.13", CACHE / "python-3.13/bin/python")
PYTHON_NEWEST = Runtime("python-newest", CACHE / "python-newest/bin/python")
# The newest, with uvloop and the asyncio clients.
PYTHON_UVLOOP = Runtime("python-uvloop", CACHE / "venv-newest/bin/python")
PYTHONS = (PYTHON_OLDEST, PYTHON, PYTHON_NEWEST)
