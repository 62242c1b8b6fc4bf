"""A desk whose `pay` is a declared write, with a read that lasts until the file `gate` exists."""

from desk import Clerk, add, note, pay, refund, released

from toolrail import Agent, ToolExecutor, tool


@tool(effect="read")
async def wait(gate: str) -> None:
    note(f"waiting {gate}")
    await released(gate)


agent = Agent(Clerk(), ToolExecutor([pay.replace(effect="write"), wait, add, refund], deps={"tenant": "house"}))
