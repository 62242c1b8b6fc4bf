"""Migrate the database, add some data and serve the shop: python -m examples.fastapi_shop [PORT]"""

import asyncio
import sys
from pathlib import Path

import uvicorn
from alembic import command
from alembic.config import Config
from sqlalchemy import select

from examples.fastapi_shop.app import app
from examples.fastapi_shop.database import Company, Order, Sessions, User, engine
from examples.fastapi_shop.login import hash_password


async def add_demo_data() -> None:
    """Each user's password is their name."""
    async with Sessions.begin() as db:
        if not await db.scalar(select(Company)):
            db.add_all([Company(name="acme", daily_cap=10_000), Company(name="globex", daily_cap=100)])
            await db.flush()
            for name, company, is_manager in ("ann", "acme", False), ("bob", "acme", True), ("cy", "globex", True):
                db.add(User(name=name, company=company, is_manager=is_manager, password=hash_password(name)))
            db.add_all([Order(company="acme", cents=4900), Order(company="globex", cents=1500)])
    await engine.dispose()  # Its connections belong to this event loop, and the server has another.


command.upgrade(Config(Path(__file__).with_name("alembic.ini")), "head")
asyncio.run(add_demo_data())
uvicorn.run(app, port=int(sys.argv[1]) if sys.argv[1:] else 8000)
