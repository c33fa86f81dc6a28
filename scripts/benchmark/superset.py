"""Apache Superset, which takes minutes to install, and so is installed only when it is run."""

import secrets
import subprocess
from pathlib import Path

from support import CACHE, Runtime
from support.paths import ROOT
from support.real_apps.site import Site

SEED = Path(__file__).parent / "apps/superset_seed.py"
_PYTHON = Runtime("superset", CACHE / "venv-superset/bin/python")


def site(directory: Path) -> Site:
    subprocess.run([ROOT / "scripts/setup", "--superset"], check=True)
    env = {"SUPERSET_HOME": str(directory), "SUPERSET_CONFIG_PATH": str(directory / "settings.py")}
    return Site(directory, "wsgi:application", _PYTHON, env)


def install(site: Site, _postgres_port: None, size: int) -> None:
    """Makes `size` charts in SQLite, which anyone may see."""
    site.directory.mkdir(parents=True)
    settings = f"SECRET_KEY = {secrets.token_hex(32)!r}\nAUTH_ROLE_PUBLIC = 'Admin'\n"
    (site.directory / "settings.py").write_text(settings)
    wsgi = "from superset.app import create_app\n\napplication = create_app()\n"
    (site.directory / "wsgi.py").write_text(wsgi)
    command = _PYTHON.interpreter.with_name("superset")
    site.run(command, "db", "upgrade")
    site.run(command, "init")
    site.run(SEED, str(size))
