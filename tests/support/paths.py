"""Where the checkout, the build and the installed runtimes are."""

import os
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
APPS = ROOT / "tests" / "apps"

_USER_CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
CACHE = Path(os.environ.get("REFORK_CACHE") or _USER_CACHE / "refork").absolute()
TARGET = Path(os.environ.get("CARGO_TARGET_DIR") or ROOT / "target").absolute()


def binary() -> Path:
    """The `refork` under test: $REFORK_BIN, or else the debug build."""
    path = Path(os.environ.get("REFORK_BIN") or TARGET / "debug" / "refork")
    return required(path.absolute(), "cargo build")


def example(name: str) -> Path:
    """The program built from examples/NAME.rs, beside the binary under test."""
    return required(binary().parent / "examples" / name, "cargo build --examples")


def required(path: Path, remedy: str = "scripts/setup") -> Path:
    if not path.exists():
        raise FileNotFoundError(f"{path} is missing: run `{remedy}`")
    return path
