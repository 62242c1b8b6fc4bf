"""A back office with a login of its own, which serves the desk's tools and some more under /ops/tools.

The cookie `login=NAME@TENANT` says who is calling. Each test has its own tenant, and so its own inbox and budgets.
"""

import sys
from base64 import b64decode
from decimal import Decimal
from pathlib import Path
from typing import Annotated

import uvicorn
from fastapi import FastAPI
from fastapi.responses import RedirectResponse
from pydantic import BaseModel, Field, SecretStr

from tests.service import desk
from tests.service.desk import Clerk, note, released
from toolrail import (
    Agent,
    Approval,
    Budget,
    Later,
    ProviderError,
    Reply,
    ToolCall,
    ToolError,
    ToolExecutor,
    Usage,
    tool,
)
from toolrail.messages import ModelDelayed, Source
from toolrail.scripts import run_script
from toolrail.service import Caller, create_app, read_keys
from toolrail.service.server import listen, url_of

RIGHTS = {
    "ann": {},
    "bob": {"approve": True},
    "cat": {"approve": True, "tools": []},
    "dan": {"admin": True},
    "eve": {"rate_limit": "6/hour"},
}


@tool(
    approve=Approval(expires=7_500, editable=["cents"]),
    budget=Budget("cents", 500_000, by="tenant"),
    describe=lambda arguments: f"Credit {arguments['cents'] / 100:.2f} EUR for {arguments['memo']}",
)
def credit(memo: str, cents: int) -> str:
    """Credit a customer's account."""
    if memo == "closed":
        raise ToolError("That account is closed.")
    note(f"credit {memo} {cents}")
    return f"credited {cents}"


@tool(approve=Approval(people=2, not_caller=True, editable=["memo"]))
def payout(memo: str) -> str:
    """Pay a supplier, once two people agree."""
    note(f"payout {memo}")
    return "paid out"


@tool(approve=Approval(editable=["pin"]))
def issue_card(pin: SecretStr) -> str:
    """Issue a key card."""
    return "issued"


@tool(approve=Approval(expires=0.5))
def bid(lot: int) -> str:
    """Bid in an auction that is about to close."""
    return "bid"


@tool(approve=Approval(standing=True))
def save(name: str) -> str:
    """Save a file."""
    note(f"save {name}")
    return "saved"


@tool(approve=True)
async def wire(gate: str) -> str:
    """An approved write that lasts until the file `gate` exists."""
    note(f"wire {gate}")
    await released(gate)
    return "wired"


@tool(approve=True)
def collect(memo: str) -> str:
    """An approved write that breaks after its effect."""
    note(f"collect {memo}")
    raise ConnectionError


@tool(effect="read")
def count_stock(item: str) -> int | Later:
    """Ask the warehouse to count."""
    return Later()


@tool
def ship(parcel: str, patience: float = 3600) -> str | Later:
    """Hand a parcel to the carrier, who gives its tracking number later."""
    return Later(expires=patience)


@tool
def pay_everybody() -> str:
    """Pay every bill. It is registered before `pay`."""
    return "paid all"


@tool
def unlock(door: str, pin: SecretStr) -> str:
    """Unlock a door."""
    note(f"unlock {door} {pin.get_secret_value()}")
    return "unlocked"


class Line(BaseModel):
    count: int = 1


@tool(effect="read")
def pack(
    sizes: dict[str, int] | None = None,
    lines: list[Line] | None = None,
    value: Annotated[Decimal, Field(gt=0)] = Decimal(1),
    box: int | str = 1,
) -> dict:
    """Pack an order."""
    return {"sizes": sizes, "lines": lines}


@tool(effect="read")
def label(text: str, tags: list[str], remark: str | None = "none", price: Decimal | None = None) -> dict:
    """Print a label."""
    return {"text": text, "tags": tags, "remark": remark, "price": price}


@tool(effect="read")
def weights() -> list[float]:
    """List the weights on sale."""
    return [1.0, 2.5, 1e-07]


def unbook(arguments, output):
    note(f"unbook {arguments['room']}")
    if arguments["room"] == "vault":
        raise ToolError("The vault is locked.")
    if arguments["room"] in ("attic", "cellar"):
        raise ConnectionError


@tool(undo=unbook)
def book(room: str) -> str:
    """Book a room."""
    note(f"book {room}")
    return "booked"


class Assistant(Clerk):
    """The desk's model, which can also break off, keep calling, and have a price."""

    async def respond(self, request):
        said = next(message["content"] for message in reversed(request.messages) if message["role"] == "user")
        if isinstance(said, list) and said[-1]["type"] == "image_url":
            return Reply(f"A picture of {len(b64decode(said[-1]['image_url']['url'].partition(',')[2])):,} bytes.")
        if said == "break off":
            if request.on_text:
                await request.on_text("Half a")
            raise ProviderError("The stream closed.", kind="connection")
        if "then outage" in said and request.messages[-1]["role"] == "tool":
            raise ProviderError("Internal error.", kind="request")
        if said == "stumble slowly":
            if not Path("mended").exists():
                raise ProviderError("Try later.", kind="request")
            await released("slowly")
        if str(said).startswith("hold on"):
            await request.on_event(ModelDelayed("retry", "The provider is busy, so it is asked again in 100 seconds."))
            await released(said)
        if said == "keep calling" and len(request.messages) < 6:
            return Reply(calls=[ToolCall("", "add", {"a": len(request.messages), "b": 0})])
        if said == "charge me":
            return Reply("Done.", usage=Usage(1000, 100), source=Source(provider="openai", model="gpt-4o"))
        return await super().respond(request)


def who_is_it(request):
    name, _, tenant = request.cookies.get("login", "").partition("@")
    if name == "operator":
        return Caller(name, admin=True)
    return Caller(name, tenant=tenant, **RIGHTS[name]) if name in RIGHTS else None


def with_proxy(app):
    """Send a browser whose login has lapsed to the login page, as a proxy does."""

    async def proxy(scope, receive, send):
        is_lapsed = (b"cookie", b"login=lapsed") in scope.get("headers", ()) and scope["path"] != "/login"
        await (RedirectResponse("/login") if is_lapsed else app)(scope, receive, send)

    return proxy


def make_app():
    reads = [desk.add, desk.echo, desk.quote, desk.picture, count_stock, pack, label, weights]
    writes = [pay_everybody, desk.pay, desk.transfer, desk.lose, ship, unlock, book]
    approved = [desk.refund, credit, payout, issue_card, bid, save, wire, collect]
    executor = ToolExecutor([*reads, *writes, *approved, run_script], deps={"tenant": "house"})
    tools = create_app(
        Agent(Assistant(), executor, max_iterations=2), keys=read_keys("keys.toml"), authenticate=who_is_it
    )
    office = FastAPI(lifespan=lambda _: tools.router.lifespan_context(tools))
    office.mount("/ops/tools", tools)
    office.get("/login")(lambda: "Log in to the office")
    return with_proxy(office)


if __name__ == "__main__":
    with listen("127.0.0.1", int(sys.argv[1])) as listener:
        print(f"{url_of(listener)}/ops/tools", flush=True)
        uvicorn.Server(uvicorn.Config(make_app(), log_level="warning", timeout_keep_alive=3600)).run([listener])
