"""The most that gunicorn can share: Django's lazy imports done, and the heap frozen."""

import gc
import importlib
import sys

preload_app = True


def when_ready(_server: object) -> None:
    if "django" in sys.modules:
        _ = importlib.import_module("django.urls").get_resolver().url_patterns
    gc.collect()
    gc.freeze()
