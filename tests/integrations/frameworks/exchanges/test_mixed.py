"""An agent of any framework inside the tool of any other is in the outermost run's exchange."""

import asyncio
from contextlib import closing

import agents
import pytest
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import StateGraph
from langgraph.types import Command, interrupt

from tests.integrations.frameworks.exchanges.scripted import (
    DELEGATE,
    DONE,
    GO,
    IDS,
    ONE,
    THREAD,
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


@pytest.mark.parametrize("inner", ASKERS)
def test_a_task_that_a_tool_leaves_running_serves_later_messages_anew(executor, paid, inner):
    clerk, tasks = inner(executor(), [ONE, DONE] * 3, None), []

    async def chat():
        has_answered = asyncio.Event()

        async def work():
            await has_answered.wait()
            for _ in range(3):
                await clerk()

        async def start():
            tasks.append(asyncio.create_task(work()))

        await pydantic_asker(executor(), [ONE, DELEGATE, DONE], start)()
        has_answered.set()
        await tasks[0]

    asyncio.run(chat())
    assert paid == [1, 1, 1, 1]


def test_a_run_that_outlasts_the_tool_which_began_it_keeps_its_exchange(executor, paid):
    async def chat():
        has_paid, has_answered, tasks = asyncio.Event(), asyncio.Event(), []

        async def pause():
            has_paid.set()
            await has_answered.wait()

        async def start():
            tasks.append(asyncio.create_task(sdk_clerk()))
            await has_paid.wait()

        async def sdk_clerk():
            steps = ONE, ("pause", {}), ONE, DONE
            await agents.Runner.run(sdk_agent("clerk", executor(), *steps, tools=[agents.function_tool(pause)]), "Go.")

        await pydantic_asker(None, [DELEGATE, DONE], start)()
        has_answered.set()
        await tasks[0]

    asyncio.run(chat())
    assert paid == [1]


@pytest.fixture(params=["pydantic-ai", "an input list", "a session"])
def talk(request, executor):
    """Give a function that sends a message to an agent which keeps its own history, and refunds each time."""
    steps, history = [ONE, DONE] * 3, []
    clerk, desk = pydantic_agent(executor(), *steps), sdk_agent("desk", executor(), *steps)

    async def talk():
        if request.param == "pydantic-ai":
            history[:] = (await clerk.run("Go.", message_history=history)).all_messages()
        elif request.param == "an input list":
            history[:] = (await agents.Runner.run(desk, [*history, {"role": "user", "content": "Go."}])).to_input_list()
        else:
            await agents.Runner.run(desk, "Go.", session=session)

    with closing(agents.SQLiteSession(THREAD["configurable"]["thread_id"])) as session:
        yield lambda: asyncio.run(talk())


def test_a_graph_without_messages_leaves_the_conversation_to_the_agent_in_its_node(paid, talk):
    chat = StateGraph(str).add_node("agent", lambda _: talk()).add_node("user", lambda _: interrupt("Your turn."))
    app = chat.set_entry_point("agent").add_edge("agent", "user").add_edge("user", "agent").compile(InMemorySaver())
    for given in "Go.", Command(resume="Go."), Command(resume="Go."):
        app.invoke(given, THREAD, durability="sync")
    assert paid == [1, 1, 1]


def test_a_node_that_runs_its_agent_again_after_an_interrupt_pays_once(paid, talk):
    def review(state):
        talk()
        return interrupt("Is that right?")

    app = StateGraph(str).add_node(review).set_entry_point("review").compile(InMemorySaver())
    for given in "Go.", Command(resume="Yes."):
        app.invoke(given, THREAD, durability="sync")
    assert paid == [1]
