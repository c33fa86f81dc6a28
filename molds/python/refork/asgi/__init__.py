"""Serves ASGI 3 apps. Only `early` is imported before the app is known to be one."""
