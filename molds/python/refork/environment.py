"""Names the settings that the app's framework has booted with."""

import sys


def describe(app: object) -> dict[str, str]:
    """As keys of the `ready` report."""
    settings = getattr(sys.modules.get("django.conf"), "settings", None)
    if settings is not None and settings.configured:
        name, is_debugging = getattr(settings, "SETTINGS_MODULE", None), settings.DEBUG
    elif type(app).__module__.partition(".")[0] in ("flask", "fastapi", "starlette"):
        name, is_debugging = None, getattr(app, "debug", False)
    else:
        return {}
    if is_debugging:
        return {"environment": f"{name} with DEBUG on" if name else "debug", "development": "1"}
    return {"environment": name} if name else {}
