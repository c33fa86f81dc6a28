"""The clients that are made at import. main.py makes others in the lifespan."""

import os

import httpx
import redis.asyncio
from sqlalchemy import create_engine
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine

DATABASE_URL = os.environ["DATABASE_URL"]
CARRIER_URL = os.environ["CARRIER_URL"]

engine = create_async_engine(DATABASE_URL.replace(":", "+asyncpg:", 1), pool_size=4, max_overflow=0)
sessions = async_sessionmaker(engine, expire_on_commit=False)
reports = create_engine(DATABASE_URL.replace(":", "+psycopg:", 1), pool_size=1, max_overflow=0)
cache = redis.asyncio.from_url(os.environ["REDIS_URL"], decode_responses=True)
carrier = httpx.AsyncClient(base_url=CARRIER_URL, trust_env=False)
