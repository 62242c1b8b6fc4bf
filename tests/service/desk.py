"""What the tests serve. Its effects are lines in a file of the working folder, which outlives any one process."""

import asyncio
from dataclasses import replace
from decimal import Decimal
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from toolrail import Agent, Image, Injected, Reply, ToolCall, ToolContext, ToolError, ToolExecutor, Usage, tool

SECRET = "hunter2"


def note(line):
    with Path("effects").open("a") as effects:
        print(line, file=effects)


async def released(gate):
    while not Path(gate).exists():
        await asyncio.sleep(0.02)


@tool(effect="read")
def add(a: int, b: int) -> int:
    """Add two whole numbers."""
    return a + b


@tool(effect="read")
def echo(text: str) -> str:
    """Say it back."""
    return text


class Address(BaseModel):
    city: str
    floor: int | None = None


@tool(effect="read")
def quote(to: Address, speed: Literal["slow", "fast"], tags: list[str], insured: bool = True, weight: int = 1):
    """Price a parcel."""
    return {"to": to, "speed": speed, "tags": tags, "insured": insured, "weight": weight}


@tool(effect="read")
def whoami(tenant: Injected[str], context: ToolContext):
    """Who is asking."""
    context.progress("looking", done=1, total=2)
    return {"caller": context.caller, "tenant": tenant}


@tool(effect="read")
def picture() -> Image:
    """A picture."""
    return Image(b'<svg xmlns="http://www.w3.org/2000/svg" width="9" height="9"/>', "image/svg+xml")


@tool(effect="read", timeout=1, max_retries=0)
async def misbehave(how: Literal["refuse", "crash", "hang"]):
    """Fail."""
    if how == "hang":
        await asyncio.sleep(60)
    raise ToolError("Out of stock.", type="not_found") if how == "refuse" else KeyError(SECRET)


@tool
def pay(memo: str) -> str:
    """Pay a bill."""
    note(f"pay {memo}")
    return f"paid {memo}"


@tool(approve=True)
def refund(memo: str, tenant: Injected[str], amount: Decimal = Decimal(1)) -> str:
    """Pay money back to the customer."""
    note(f"refund {memo}")
    return f"refunded {amount} for {tenant}, card {SECRET}"


@tool
async def transfer(gate: str) -> str:
    """A write that lasts until the file `gate` exists."""
    note(f"began {gate}")
    await released(gate)
    note(f"ended {gate}")
    return "transferred"


@tool
def lose(memo: str) -> str:
    """A write that breaks after its effect."""
    note(f"lose {memo}")
    raise ConnectionError(SECRET)


async def redact(call, context, proceed):
    result = await proceed(call, context)
    if isinstance(result.output, str) and SECRET in result.output:
        return replace(result, content=result.content.replace(SECRET, "***"))
    return result


class Clerk:
    """A model with no state, so any process can take its next turn. Each line `NAME {ARGUMENTS}` becomes a call."""

    async def respond(self, request):
        said = [str(message["content"]) for message in request.messages if message["role"] == "user"]
        word, _, rest = said[-1].partition(" ")
        if request.messages[-1]["role"] == "tool":
            text = f"Done: {request.messages[-1]['content']}"
        elif rest.startswith("{"):
            return Reply("On it.", [ToolCall("", *line.split(" ", 1)) for line in said[-1].splitlines()])
        elif word == "fail" and not Path(rest).exists():
            raise RuntimeError(SECRET)
        elif word == "think":
            note(f"thinking {rest}")
            await released(rest)
            text = "Thought."
        else:
            text = f"Heard {' | '.join(said)} under {request.system_prompt}"
        for piece in (text[:3], text[3:]) if request.on_text else ():
            await request.on_text(piece)
        return Reply(text, usage=Usage(7, 3))


TOOLS = [add, echo, quote, whoami, picture, misbehave, pay, refund, transfer, lose]
executor = ToolExecutor(TOOLS, deps={"tenant": "house"}, middleware=[redact])
agent = Agent(Clerk(), executor, system_prompt="Be kind.")
