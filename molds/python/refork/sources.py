"""Whether the code on disk is still the code that was loaded."""

import os
import sys
from types import ModuleType


def changed_since(moment: float) -> str | None:
    """The path of a loaded module that has changed or gone since the Unix time `moment`."""
    for module in list(sys.modules.values()):
        if not issubclass(type(module), ModuleType):
            continue
        # Plain attribute access would make a lazy module load itself.
        path = object.__getattribute__(module, "__dict__").get("__file__")
        if isinstance(path, str) and os.path.isabs(path) and _has_changed(path, moment):
            return path
    return None


def _has_changed(path: str, moment: float) -> bool:
    try:
        # Unlike the modification time, a deploy cannot carry this over from another machine.
        return os.stat(path).st_ctime > moment
    except NotADirectoryError:  # A module inside a zip file.
        return _has_changed(os.path.dirname(path), moment)
    except OSError:
        return True
