"""The assistant. Its journal shares a PostgreSQL database, but needs a SQLite file of its own."""

from examples.fastapi_shop.database import DATABASE_URL, Sessions
from examples.fastapi_shop.tools import refund
from examples.stand_in import model
from toolrail import Agent, PerCall, ToolExecutor

journal = DATABASE_URL if DATABASE_URL.startswith("postgresql") else "fastapi_shop.journal.db"
executor = ToolExecutor([refund], deps={"db": PerCall(Sessions.begin)}, journal=journal)
agent = Agent(model, executor)
