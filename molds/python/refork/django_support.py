"""What a Django project needs, when there is one. Nothing here imports Django by itself."""

import sys
from importlib import import_module


def load_urlconf() -> None:
    """Django would otherwise import every view at each worker's first request."""
    if _is_set_up() and getattr(sys.modules["django.conf"].settings, "ROOT_URLCONF", None):
        _ = import_module("django.urls").get_resolver().reverse_dict


def close_thread_connections() -> None:
    """Close the calling thread's database and cache connections, which reopen on demand."""
    if not _is_set_up():
        return
    if db := sys.modules.get("django.db"):
        db.connections.close_all()
    if cache := sys.modules.get("django.core.cache"):
        cache.close_caches()


def close_pools() -> None:
    """Close the psycopg pools, which all threads share. Django makes new ones on demand."""
    if _is_set_up() and (db := sys.modules.get("django.db")):
        for alias, settings in db.connections.databases.items():
            if settings.get("OPTIONS", {}).get("pool"):
                getattr(db.connections[alias], "close_pool", lambda: None)()


def _is_set_up() -> bool:
    apps = sys.modules.get("django.apps")
    return bool(apps and apps.apps.ready)
