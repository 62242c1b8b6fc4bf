"""An application with one table of refunds, which it reaches through SQLAlchemy, async SQLAlchemy or Django."""

import asyncio
from contextlib import asynccontextmanager, contextmanager

import sqlalchemy as sa
from sqlalchemy.ext.asyncio import async_sessionmaker, create_async_engine
from sqlalchemy.orm import sessionmaker

from toolrail import Injected, PerCall, ToolCall, ToolExecutor, tool

HOSTS = ["sqlalchemy", "async", "django"]
INSERT = "INSERT INTO refunds VALUES ({})"


def refund(cents):
    return ToolCall("1", "refund", {"cents": cents})


def with_driver(url, sqlite="sqlite", postgresql="postgresql+psycopg"):
    return sa.make_url(url).set(drivername=sqlite if url.startswith("sqlite") else postgresql)


def django_settings(url):
    url = sa.make_url(url)
    if url.drivername == "sqlite":
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": url.database}
    where = {"NAME": url.database, "HOST": url.host, "PORT": url.port, "USER": url.username}
    return {"ENGINE": "django.db.backends.postgresql", **where}


class Shop:
    """Its tool calls `after_insert()`, and its transaction calls `after_commit()`. A test may replace those."""

    def __init__(self, host, url, journal):
        self.host, self.url, self.journal = host, url, journal
        self.after_insert = self.after_commit = lambda: None
        self.tries = 0
        self.engine = sa.create_engine(with_driver(url), poolclass=sa.NullPool)

    def create(self):
        self.sql("CREATE TABLE refunds (cents INTEGER)")
        return self

    def sql(self, statement):
        with self.engine.begin() as connection:
            result = connection.exec_driver_sql(statement)
            return result.scalars().all() if result.returns_rows else None

    @property
    def refunds(self):
        return self.sql("SELECT cents FROM refunds ORDER BY cents")

    def receipts(self, column):
        schema = "" if self.url.startswith("sqlite") else "toolrail."
        return self.sql(f"SELECT {column} FROM {schema}toolrail_receipts")

    def executor(self, policy=None, **options):
        function, deps = getattr(self, f"_with_{self.host}")()
        refund = tool("refund", effect="transaction", **policy or {})(function)
        return ToolExecutor([refund], deps=deps, **{"journal": self.journal, **options})

    def _paid(self, cents):
        self.tries += 1
        self.after_insert()
        return {"paid": cents}

    def _after(self, session):
        if session.info.get("has_paid"):
            self.after_commit()

    def _with_sqlalchemy(self):
        def refund(cents: int, db: Injected[object]):
            db.execute(sa.text(INSERT.format(cents)))
            db.info["has_paid"] = True
            return self._paid(cents)

        @contextmanager
        def transaction():
            with sessionmaker(self.engine).begin() as db:
                yield db
            self._after(db)

        return refund, {"db": PerCall(transaction)}

    def _with_async(self):
        async def refund(cents: int, db: Injected[object]):
            await db.execute(sa.text(INSERT.format(cents)))
            db.info["has_paid"] = True
            return await asyncio.to_thread(self._paid, cents)

        engine = create_async_engine(
            with_driver(self.url, "sqlite+aiosqlite", "postgresql+asyncpg"), poolclass=sa.NullPool
        )

        @asynccontextmanager
        async def transaction():
            async with async_sessionmaker(engine).begin() as db:
                yield db
            self._after(db)

        return refund, {"db": PerCall(transaction)}

    def _with_django(self):
        from django.apps import apps
        from django.conf import settings
        from django.db import connection, transaction

        if not settings.configured:
            settings.configure(DATABASES={"default": django_settings(self.url)})
            apps.populate([])

        def refund(cents: int):
            connection.cursor().execute(INSERT.format(cents))
            transaction.on_commit(lambda: self.after_commit())
            return self._paid(cents)

        return refund, {}
