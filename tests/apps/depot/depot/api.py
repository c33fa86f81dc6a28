"""The five routes of each kind of record."""

from typing import Annotated

from fastapi import APIRouter, BackgroundTasks, Depends, HTTPException, Query
from sqlalchemy import func, select
from sqlalchemy.ext.asyncio import AsyncSession

from .clients import cache, sessions
from .records import Receipt


async def open_session():
    async with sessions() as session:
        yield session


Session = Annotated[AsyncSession, Depends(open_session, scope="function")]


async def write_receipt(title):
    async with sessions.begin() as session:
        session.add(Receipt(title=title))


def router_for(kind):
    router, table = APIRouter(prefix=f"/{kind.name}", tags=[kind.name]), kind.table

    async def find(number: int, session: Session):
        if not (record := await session.get(table, number)):
            raise HTTPException(404)
        return record

    found = Annotated[table, Depends(find)]

    @router.get("", response_model=kind.page)
    async def search(session: Session, q: str = "", page: Annotated[int, Query(ge=1)] = 1):
        matching = table.title.contains(q) if q else True
        total = await session.scalar(select(func.count()).select_from(table).where(matching))
        query = select(table).where(matching).order_by(table.id).limit(20).offset(20 * (page - 1))
        return {"total": total, "items": (await session.scalars(query)).all()}

    @router.get("/{number}", response_model=kind.shown)
    async def show(record: found):
        await cache.hincrby(f"views:{kind.name}", str(record.id))
        return record

    @router.post("", status_code=201)
    async def create(new: kind.new, session: Session, tasks: BackgroundTasks) -> int:
        session.add(record := table(**new.model_dump()))
        await session.commit()
        tasks.add_task(write_receipt, new.title)
        return record.id

    @router.patch("/{number}", response_model=kind.shown)
    async def change(record: found, changes: kind.change, session: Session):
        for key, value in changes.model_dump(exclude_unset=True).items():
            setattr(record, key, value)
        await session.commit()
        return record

    @router.delete("/{number}", status_code=204)
    async def delete(record: found, session: Session):
        await session.delete(record)
        await session.commit()

    return router
