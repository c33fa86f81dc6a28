"""Django: its database and cache connections reopen on demand."""

import sys
from importlib import import_module

from refork.adapters import Adapter


class Django(Adapter):
    versions = ("2", "2100")  # Only its public calls are used.

    def after_load(self) -> None:
        """Django would otherwise import every view at each worker's first request."""
        if _is_set_up() and getattr(sys.modules["django.conf"].settings, "ROOT_URLCONF", None):
            _ = import_module("django.urls").get_resolver().reverse_dict

    def before_thread_ends(self) -> None:
        if not _is_set_up():
            return
        if db := sys.modules.get("django.db"):
            db.connections.close_all()
        if cache := sys.modules.get("django.core.cache"):
            cache.close_caches()

    def before_fork(self) -> None:
        """Close the psycopg pools, which all threads share."""
        if _is_set_up() and (db := sys.modules.get("django.db")):
            for alias, settings in db.connections.databases.items():
                if settings.get("OPTIONS", {}).get("pool"):
                    getattr(db.connections[alias], "close_pool", lambda: None)()


def _is_set_up() -> bool:
    apps = sys.modules.get("django.apps")
    return bool(apps and apps.apps.ready)
