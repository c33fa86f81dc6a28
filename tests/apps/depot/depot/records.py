"""The tables, and the schemas of the API."""

from datetime import datetime
from decimal import Decimal
from typing import Literal, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, create_model
from sqlalchemy import JSON, Column, DateTime, ForeignKey, Integer, Numeric, String, Text, func
from sqlalchemy.orm import DeclarativeBase, relationship

DEPARTMENTS = ("sales", "stock", "billing", "support", "fleet", "staff")
NOUNS = (
    *("accounts", "batches", "claims", "contracts", "items"),
    *("notices", "orders", "plans", "shipments", "tickets"),
)


class Base(DeclarativeBase):
    pass


class Owner(Base):
    __tablename__ = "owners"
    id = Column(Integer, primary_key=True)
    name = Column(String(80), nullable=False)
    email = Column(String(120), nullable=False)


class Receipt(Base):
    __tablename__ = "receipts"
    id = Column(Integer, primary_key=True)
    title = Column(String(120), nullable=False)


class Schema(BaseModel):
    model_config = ConfigDict(from_attributes=True)


class OwnerOut(Schema):
    id: int
    name: str
    email: str


class Kind(NamedTuple):
    name: str
    table: type
    new: type
    change: type
    shown: type
    page: type


def _kind(name):
    title = name.title().replace("_", "")
    columns = {
        "__tablename__": name,
        "id": Column(Integer, primary_key=True),
        "title": Column(String(120), nullable=False),
        "notes": Column(Text, nullable=False),
        "state": Column(String(10), nullable=False),
        "amount": Column(Numeric(10, 2), nullable=False),
        "labels": Column(JSON, nullable=False),
        "created": Column(DateTime, server_default=func.now()),
        "owner_id": Column(ForeignKey("owners.id"), nullable=False),
        "owner": relationship(Owner, lazy="joined"),
    }
    fields = {
        "title": (str, Field(max_length=120)),
        "notes": (str, ""),
        "state": (Literal["open", "held", "closed"], "open"),
        "amount": (Decimal, Field(Decimal(0), ge=0)),
        "labels": (list[str], []),
        "owner_id": (int, 1),
    }
    new = create_model(f"New{title}", __base__=Schema, **fields)
    optional = {key: (kind | None, None) for key, (kind, _) in fields.items()}
    change = create_model(f"Change{title}", __base__=Schema, **optional)
    shown = create_model(title, __base__=new, id=int, created=datetime, owner=OwnerOut)
    page = create_model(f"{title}Page", __base__=Schema, total=int, items=list[shown])
    return Kind(name, type(title, (Base,), columns), new, change, shown, page)


KINDS = [_kind(f"{department}_{noun}") for department in DEPARTMENTS for noun in NOUNS]
