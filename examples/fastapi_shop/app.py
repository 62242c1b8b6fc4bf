from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI

from examples.fastapi_shop import page
from examples.fastapi_shop.assistant import agent
from examples.fastapi_shop.database import engine


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with agent.worker():
        yield
    await engine.dispose()


app = FastAPI(lifespan=lifespan)
app.include_router(page.router)
