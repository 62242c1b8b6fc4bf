import asyncio

from alembic import context
from sqlalchemy import Connection

from examples.fastapi_shop.database import Base, engine


def migrate(connection: Connection) -> None:
    context.configure(
        connection,
        target_metadata=Base.metadata,
        include_name=lambda name, kind, _: not (kind == "table" and name.startswith("toolrail_")),
    )
    with context.begin_transaction():
        context.run_migrations()


async def main() -> None:
    async with engine.connect() as connection:
        await connection.run_sync(migrate)
    await engine.dispose()


asyncio.run(main())
