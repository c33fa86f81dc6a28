"""Keeps a psycopg connection of its own, which refork knows nothing about."""

import functools
import os

import psycopg


@functools.cache
def database():
    return psycopg.connect(os.environ["POSTGRES"], autocommit=True)


def disconnect():
    if database.cache_info().currsize:
        database().close()
        database.cache_clear()


def application(environ, start_response):
    (token,) = database().execute("SELECT %s::text", [environ["PATH_INFO"]]).fetchone()
    start_response("200 OK", [])
    return [token.encode()]
