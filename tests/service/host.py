"""A shop's own app, with the desk's service mounted under /ops/tools."""

import sys

import uvicorn
from desk import agent
from fastapi import FastAPI

from toolrail.service import create_app, read_keys
from toolrail.service.server import listen, url_of

tools = create_app(agent, keys=read_keys("keys.toml"))
shop = FastAPI(lifespan=None if "--no-lifespan" in sys.argv else lambda _: tools.router.lifespan_context(tools))
shop.mount("/ops/tools", tools)


@shop.get("/")
def home():
    return "the shop"


with listen("127.0.0.1", 0) as listener:
    print(f"{url_of(listener)}/ops/tools", flush=True)
    uvicorn.Server(uvicorn.Config(shop, log_level="warning", timeout_keep_alive=3600)).run([listener])
