"""The program that wrote `format_1_full.sql`. Approvals are bound to these tools' definitions, so they must stay."""

import json
from typing import Annotated
from uuid import uuid4

from pydantic import Field

from toolrail import Agent, Image, ProviderError, Reply, ToolCall, ToolContext, ToolError, ToolExecutor, Usage, tool

PNG = b"\x89PNG\r\n\x1a\n a chart"


def prompt(*turns):
    """Write a prompt that tells `Model` its turns: each a list of (name, arguments), or a way to stop."""
    return json.dumps(turns)


class Model:
    """Plays the turns that its prompt lists, and then says "Done."."""

    is_down = False

    async def respond(self, request):
        played = sum(message["role"] == "assistant" for message in request.messages)
        turns, usage = json.loads(request.messages[0]["content"])[played:], Usage(10, 2)
        if self.is_down and played:
            raise ProviderError("The provider is down.")
        if not turns:
            return Reply("Done.", usage=usage)
        if isinstance(turns[0], str):
            return Reply(stop=turns[0], usage=usage)
        return Reply(calls=[ToolCall(f"call_{played}_{n}", *call) for n, call in enumerate(turns[0])], usage=usage)


class Desk:
    """`effects` has each write's name, amount and `ToolContext.key`. `then` is called inside each write."""

    def __init__(self, journal, *, refund_description="Refund an order."):
        self.effects, self.then, self.limit, self.model = [], lambda: None, 100, Model()

        def act(name, amount, context):
            self.effects.append((name, amount, context.key))
            self.then()
            return {"receipt": f"{name} {amount}"}

        @tool(effect="read")
        def look():
            return "seen"

        @tool(effect="read")
        def chart():
            return ["Sales", Image(PNG, "image/png")]

        @tool(max_retries=0)
        def pay(cents: int, context: ToolContext):
            if cents < 0:
                raise ToolError("No such amount.")
            return act("pay", cents, context)

        @tool(timeout=None)
        def export(cents: int, context: ToolContext):
            return act("export", cents, context)

        @tool(effect="idempotent")
        def sync(cents: int, context: ToolContext):
            return act("sync", cents, context)

        @tool(description=refund_description, approve=True)
        def refund(cents: int, context: ToolContext, note: str = "none"):
            return act("refund", cents, context)

        @tool(approve=True)
        def book(reference: Annotated[str, Field(default_factory=lambda: uuid4().hex)], context: ToolContext):
            return act("book", reference, context)

        @tool(approve=lambda arguments: arguments["cents"] > self.limit)
        def credit(cents: int, context: ToolContext):
            return act("credit", cents, context)

        clerk = Agent(self.model, [pay, refund]).as_tool("clerk", "Does the paperwork.")
        self.executor = ToolExecutor([look, chart, pay, export, sync, refund, book, credit, clerk], journal=journal)
        self.agent = Agent(self.model, self.executor)

    def call(self, name, key, *, caller=None, **arguments):
        return self.executor.execute(ToolCall("1", name, arguments), key=key, caller=caller)

    def batch(self, key, *calls):
        return self.executor.execute_all([ToolCall("1", name, {"cents": cents}) for name, cents in calls], key=key)

    def in_langchain(self, thread, name, cents):
        """Have a LangGraph tool node make a call. Returns the state that it ends in."""
        from langchain_core.messages import AIMessage, HumanMessage
        from langgraph.checkpoint.memory import InMemorySaver
        from langgraph.graph import MessagesState, StateGraph
        from langgraph.prebuilt import ToolNode

        from toolrail.integrations.langchain import to_langchain

        graph = StateGraph(MessagesState).add_node("tools", ToolNode(to_langchain(self.executor)))
        turn = AIMessage("", id="turn", tool_calls=[{"id": "1", "name": name, "args": {"cents": cents}}])
        graph = graph.set_entry_point("tools").compile(InMemorySaver())
        return graph.invoke(
            {"messages": [HumanMessage("Go.", id="prompt"), turn]}, {"configurable": {"thread_id": thread}}
        )

    def over_mcp(self, name, cents):
        import asyncio

        from mcp import Client

        from toolrail.integrations.mcp.server import create_server

        async def ask():
            async with Client(create_server(self.executor)) as client:
                return await client.call_tool(name, {"cents": cents})

        return asyncio.run(ask())
