"""The shop's tables. DATABASE_URL may name PostgreSQL, as in postgresql+asyncpg://localhost/shop."""

import os

from sqlalchemy import ForeignKey
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import DeclarativeBase, Mapped, mapped_column

DATABASE_URL = os.environ.get("DATABASE_URL", "sqlite+aiosqlite:///fastapi_shop.db")

engine = create_async_engine(DATABASE_URL)
Sessions = async_sessionmaker(engine, expire_on_commit=False)


class Base(DeclarativeBase):
    pass


class Company(Base):
    __tablename__ = "companies"
    name: Mapped[str] = mapped_column(primary_key=True)
    daily_cap: Mapped[int]


class User(Base):
    __tablename__ = "users"
    name: Mapped[str] = mapped_column(primary_key=True)
    company: Mapped[str] = mapped_column(ForeignKey("companies.name"))
    is_manager: Mapped[bool]
    password: Mapped[bytes]


class Order(Base):
    __tablename__ = "orders"
    id: Mapped[int] = mapped_column(primary_key=True)
    company: Mapped[str] = mapped_column(ForeignKey("companies.name"))
    cents: Mapped[int]
    refunded: Mapped[int] = mapped_column(default=0)


class Refund(Base):
    __tablename__ = "refunds"
    id: Mapped[int] = mapped_column(primary_key=True)
    order_id: Mapped[int] = mapped_column(ForeignKey("orders.id"))
    cents: Mapped[int]
