"""The assistant. Its journal shares a PostgreSQL database, but needs a SQLite file of its own."""

from django.conf import settings

from examples.django_shop.tools import refund
from examples.stand_in import model
from toolrail import Agent, ToolExecutor

executor = ToolExecutor([refund], journal=settings.DATABASE_URL or "django_shop.journal.db")
agent = Agent(model, executor)
