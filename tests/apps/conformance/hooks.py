"""The conformance app's hooks in Python. See README.md."""

import os
from urllib.parse import parse_qs

from state import hook


def before_fork(server):
    hook("before_fork")


def after_mold_fork(server, mold):
    hook("after_mold_fork", mold)


def after_worker_fork(server, worker):
    hook("after_worker_fork", worker)


def after_worker_ready(server, worker):
    hook("after_worker_ready", worker)


def after_request_complete(server, worker, environ):
    query = (
        environ["query_string"].decode("latin-1") if "asgi" in environ else environ["QUERY_STRING"]
    )
    for tag in parse_qs(query).get("tag", []):
        hook("after_request_complete", worker, tag)


def after_worker_timeout(server, worker, timeout_info):
    hook("after_worker_timeout", worker)


def before_worker_exit(server, worker):
    hook("before_worker_exit", worker)


if "SERVICE" in os.environ:

    def before_service_worker_ready(server, service):
        hook("before_service_worker_ready", service)

    def before_service_worker_exit(server, service):
        hook("before_service_worker_exit", service)
