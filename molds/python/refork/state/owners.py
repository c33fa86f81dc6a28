"""Whose code a file is."""

from enum import Enum

from refork import callers

# These hand the pid or entropy on to their callers. The rest of the standard library keeps them
# only for a moment, or knows of forks.
_PLUMBING = {"os", "random", "secrets", "uuid", "multiprocessing.process"}
# These renew what they keep for one process, by themselves or through their adapters.
_VOUCHED_FOR = {
    *("aiohttp", "amqp", "anyio", "asgiref", "asyncpg", "billiard", "boto3", "botocore", "bson"),
    *("celery", "channels_redis", "datasette", "django", "grpc", "httpcore", "httpx", "kombu"),
    *("loguru", "numpy", "opentelemetry", "polars", "prometheus_client", "psycopg", "psycopg_pool"),
    *("pymemcache", "pymongo", "redis", "scipy", "sentry_sdk", "sqlalchemy", "urllib3", "uvloop"),
    *("cryptography", "datadog", "ddtrace", "elasticapm", "fsspec", "joblib", "newrelic", "tqdm"),
}


class Owner(Enum):
    APP = 1
    LIBRARY = 2
    # A library that needs no watching.
    VOUCHED = 3
    PLUMBING = 4
    # Python's own, or refork's.
    RUNTIME = 5
    # Code from a string.
    EVALUATED = 6


_owners: dict[str, Owner] = {}


def of(path: str, module: object) -> Owner:
    if not (owner := _owners.get(path)):
        owner = _classify(path, module if type(module) is str else "")
        if owner is not Owner.EVALUATED:
            _owners[path] = owner
    return owner


def _classify(path: str, module: str) -> Owner:
    if path.startswith(("<refork>", "<frozen")) or callers.is_standard(path):
        return Owner.PLUMBING if module in _PLUMBING else Owner.RUNTIME
    if path.startswith("<"):
        return Owner.EVALUATED
    if module.partition(".")[0] in _VOUCHED_FOR:
        return Owner.VOUCHED
    return Owner.APP if callers.is_apps(path) else Owner.LIBRARY
