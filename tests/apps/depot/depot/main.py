import asyncio
import os
from contextlib import asynccontextmanager

import aiohttp
import asyncpg
from fastapi import FastAPI, Request
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import HTMLResponse
from jinja2 import Template
from sqlalchemy import func, select

from .api import router_for
from .clients import CARRIER_URL, DATABASE_URL, cache, carrier, engine, reports
from .records import KINDS

REPORT = Template(
    "<h1>{{ name }}</h1>{% for state, count, sum in rows %}"
    "<p>{{ state }}: {{ count }} for {{ sum }}</p>{% endfor %}",
    autoescape=True,
)
TABLES = {kind.name: kind.table for kind in KINDS}


async def beat():
    while True:
        await cache.set(f"alive:{os.getpid()}", 1, ex=10)
        await asyncio.sleep(1)


@asynccontextmanager
async def lifespan(_app):
    heartbeat = asyncio.create_task(beat())
    async with (
        asyncpg.create_pool(DATABASE_URL, min_size=1, max_size=2) as pool,
        aiohttp.ClientSession(CARRIER_URL) as tracking,
    ):
        yield {"pool": pool, "tracking": tracking}
    heartbeat.cancel()
    await asyncio.gather(engine.dispose(), cache.aclose(), carrier.aclose())


app = FastAPI(lifespan=lifespan)
app.add_middleware(CORSMiddleware, allow_origins=["https://depot.test"])
for kind in KINDS:
    app.include_router(router_for(kind))


@app.get("/owners/{number}")
async def owner(number: int, request: Request):
    return dict(await request.state.pool.fetchrow("select * from owners where id = $1", number))


@app.get("/reports/{name}", response_class=HTMLResponse)
def report(name: str):
    table = TABLES[name]
    query = select(table.state, func.count(), func.sum(table.amount)).group_by(table.state)
    with reports.connect() as connection:
        return REPORT.render(name=name, rows=connection.execute(query).all())


@app.get("/quotes/{number}")
async def quote(number: int, request: Request):
    """Each client must get its own answer."""
    async with request.state.tracking.get(f"/parcels/{number}") as parcel:
        tracked = (await parcel.json())["path"]
    rate = (await carrier.get(f"/rates/{number}")).json()["path"]
    return [tracked, rate, await cache.echo(number)]
