"""A first message that is sent again after a failure has no thread, session or history by which to be known."""

import asyncio

import agents
import pydantic_ai as ai
import pytest
from langgraph.errors import GraphRecursionError

from tests.integrations.frameworks.exchanges.scripted import DONE, ONE, OUTAGE, Outage, graph, pydantic_agent, sdk_agent
from toolrail.integrations.langchain import to_langchain
from toolrail.integrations.openai_agents import to_openai_agents
from toolrail.integrations.pydantic_ai import to_pydantic_ai


def langchain(executor, caller, text, steps):
    graph(to_langchain(executor, caller=caller), *steps).invoke({"messages": [("user", text)]})


def async_langchain(executor, caller, text, steps):
    asyncio.run(graph(to_langchain(executor, caller=caller), *steps).ainvoke({"messages": [("user", text)]}))


def pydantic(executor, caller, text, steps):
    asyncio.run(pydantic_agent(None, *steps).run(text, toolsets=[to_pydantic_ai(executor, caller=caller)]))


def sdk(executor, caller, text, steps):
    agent = sdk_agent("desk", None, *steps, tools=to_openai_agents(executor, caller=caller))
    asyncio.run(agents.Runner.run(agent, text))


def streamed_sdk(executor, caller, text, steps):
    async def stream():
        async for _ in agents.Runner.run_streamed(agent, text).stream_events():
            pass

    agent = sdk_agent("desk", None, *steps, tools=to_openai_agents(executor, caller=caller))
    asyncio.run(stream())


@pytest.fixture(params=[langchain, async_langchain, pydantic, sdk, streamed_sdk])
def send(request, executor):
    return lambda caller, text, *steps: request.param(executor(), caller, text, steps)


def test_its_writes_are_not_made_again_until_the_caller_has_had_an_answer(send, paid):
    for _ in range(2):
        with pytest.raises(Outage):
            send("ann", "Refund it.", ONE, OUTAGE)
    send("ann", "Refund it.", ONE, DONE)
    assert paid == [1]
    send("ann", "Refund it.", ONE, DONE)
    assert paid == [1, 1]


@pytest.mark.parametrize(
    ("first", "second", "text"), [("ann", "bob", "Refund it."), (None, None, "Refund it."), ("ann", "ann", "Again.")]
)
def test_a_message_that_may_be_another_is_a_new_one(send, paid, first, second, text):
    with pytest.raises(Outage):
        send(first, "Refund it.", ONE, OUTAGE)
    send(second, text, ONE, DONE)
    assert paid == [1, 1]


def test_once_the_failed_run_has_been_continued_its_message_is_a_new_one(executor, paid):
    agent = pydantic_agent(None, ONE, OUTAGE, ONE, DONE)
    tools = {"toolsets": [to_pydantic_ai(executor(), caller="ann")]}
    with ai.capture_run_messages() as history, pytest.raises(Outage):
        asyncio.run(agent.run("Refund it.", **tools))
    asyncio.run(agent.run("Go on.", message_history=history, **tools))
    pydantic(executor(), "ann", "Refund it.", [ONE, DONE])
    assert paid == [1, 1]


def test_a_graph_that_meets_its_recursion_limit_has_failed(executor, paid):
    agent = graph(to_langchain(executor(), caller="ann"), ONE, DONE)
    with pytest.raises(GraphRecursionError):
        agent.invoke({"messages": [("user", "Refund it.")]}, {"recursion_limit": 2})
    langchain(executor(), "ann", "Refund it.", [ONE, DONE])
    assert paid == [1]


def test_a_message_with_other_dependencies_or_another_file_is_a_new_one(executor, paid):
    def send(customer, file, last):
        tools = to_pydantic_ai(executor(), caller="ann", deps={"customer": customer})
        prompt = ["Refund it.", ai.BinaryContent(file, media_type="application/pdf")]
        asyncio.run(pydantic_agent(None, ONE, last).run(prompt, toolsets=[tools]))

    with pytest.raises(Outage):
        send("a", b"first", OUTAGE)
    send("b", b"first", DONE)
    send("a", b"second", DONE)
    send("a", b"first", DONE)
    assert paid == [1, 1, 1]
