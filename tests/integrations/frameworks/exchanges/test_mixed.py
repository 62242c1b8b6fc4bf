"""An agent of any framework inside the tool of any other is in the outermost run's exchange."""

import asyncio

import agents
import pytest
from langgraph.checkpoint.memory import InMemorySaver

from tests.integrations.frameworks.exchanges.scripted import (
    DELEGATE,
    DONE,
    GO,
    IDS,
    ONE,
    THREE,
    TWO,
    graph,
    pydantic_agent,
    sdk_agent,
)
from toolrail.integrations.langchain import to_langchain


def langchain_asker(executor, steps, inner):
    async def delegate(input: str) -> str:
        """Ask the clerk."""
        return await inner()

    agent = graph([*(to_langchain(executor) if executor else []), delegate], *steps, checkpointer=InMemorySaver())
    return lambda: agent.ainvoke(GO, {"configurable": {"thread_id": next(IDS)}}, durability="sync")


def pydantic_asker(executor, steps, inner):
    async def delegate(input: str) -> str:
        return str(await inner())

    agent = pydantic_agent(executor, *steps, tools=[delegate])
    return lambda: agent.run("Go.")


def sdk_asker(executor, steps, inner):
    def delegate(input: str) -> str:  # It runs in a thread, and the inner agent on a loop of its own.
        return str(asyncio.run(inner()))

    agent = sdk_agent("desk", executor, *steps, tools=[agents.function_tool(delegate)])
    return lambda: agents.Runner.run(agent, "Go.")


ASKERS = langchain_asker, pydantic_asker, sdk_asker


@pytest.mark.parametrize("inner", ASKERS)
@pytest.mark.parametrize("outer", ASKERS)
@pytest.mark.parametrize("desk_has_our_tools", [False, True])
def test_an_agent_is_in_the_exchange_of_the_outermost_run_whatever_lies_between(
    executor, paid, outer, inner, desk_has_our_tools
):
    clerk = inner(executor(), [ONE, DONE, ONE, TWO, THREE, DONE] * 2, None)
    middle = inner(None, [DELEGATE, DONE] * 4, clerk)
    own = [ONE] if desk_has_our_tools else []
    desk = outer(executor() if own else None, [DELEGATE, *own, DELEGATE, DONE] * 2, middle)
    for expected in [1, 2], [1, 2, 1, 2]:
        asyncio.run(desk())
        assert paid == expected
