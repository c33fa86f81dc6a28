"""A Django project that asks a server to repeat a token, through the library named in the path.

Every connection is opened lazily and kept, and there are no hooks.
"""

import os
from urllib.parse import urlsplit

import redis
import sqlalchemy
from django.conf import settings
from django.core.cache import cache
from django.core.wsgi import get_wsgi_application
from django.db import connections
from django.http import HttpResponse
from django.urls import path
from sqlalchemy.orm import scoped_session, sessionmaker

POSTGRES, REDIS = os.environ["POSTGRES"], os.environ["REDIS"]
DATABASE = {
    "ENGINE": "django.db.backends.postgresql",
    "NAME": "postgres",
    "USER": "postgres",
    "HOST": urlsplit(POSTGRES).hostname,
    "PORT": urlsplit(POSTGRES).port,
}
settings.configure(
    ROOT_URLCONF=__name__,
    ALLOWED_HOSTS=["*"],
    DEBUG_PROPAGATE_EXCEPTIONS=True,
    DATABASES={
        "default": {**DATABASE, "CONN_MAX_AGE": 600},
        "pooled": {**DATABASE, "OPTIONS": {"pool": {"min_size": 1, "max_size": 4}}},
    },
    CACHES={
        "default": {"BACKEND": "django.core.cache.backends.redis.RedisCache", "LOCATION": REDIS}
    },
)

engine = sqlalchemy.create_engine(POSTGRES.replace("postgresql:", "postgresql+psycopg2:"))
session = scoped_session(sessionmaker(engine))
pooled_redis = redis.Redis.from_url(REDIS)
blocking_redis = redis.Redis(connection_pool=redis.BlockingConnectionPool.from_url(REDIS))
made_lazily = {}


def by_django(alias, token):
    with connections[alias].cursor() as cursor:
        cursor.execute("SELECT %s::text", [token])
        return cursor.fetchone()[0]


def by_django_cache(token):
    cache.set(token, token, 60)
    return cache.get(token)


def by_sqlalchemy(token):
    with session.begin():
        return session.scalar(sqlalchemy.select(sqlalchemy.literal(token)))


def by_single_redis(token):
    if "redis" not in made_lazily:
        made_lazily["redis"] = redis.Redis.from_url(REDIS, single_connection_client=True)
    return made_lazily["redis"].echo(token)


LIBRARIES = {
    "django": lambda token: by_django("default", token),
    "django-pool": lambda token: by_django("pooled", token),
    "django-cache": by_django_cache,
    "sqlalchemy": by_sqlalchemy,
    "redis": pooled_redis.echo,
    "redis-blocking": blocking_redis.echo,
    "redis-single": by_single_redis,
}

urlpatterns = [
    path("<library>/<token>", lambda _, library, token: HttpResponse(LIBRARIES[library](token)))
]
application = get_wsgi_application()

# Many apps ask their database something while they load.
by_django("default", "boot")
