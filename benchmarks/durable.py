"""A step that makes one write and survives a crash, beside other durable loops: python -m benchmarks.durable

Each library plays a scripted run of ten writes, with its state in SQLite and then in PostgreSQL. They take turns in one
process, and the least wall time of several rounds counts. It also sets a streamed run beside a plain one.
"""

import asyncio
import os
import sqlite3
import time
from contextlib import ExitStack, chdir
from tempfile import TemporaryDirectory
from uuid import uuid4

from benchmarks.peers import NO_TELEMETRY
from tests.engines import Postgres
from toolrail import Agent, ToolCall, ToolExecutor, tool
from toolrail.testing import ScriptedModel

STEPS, ROUNDS = 10, 7
paid = []


def pay(order: int) -> str:
    """Pay for an order."""
    paid.append(order)
    return "paid"


def scripted(executor):
    turns = [[ToolCall(str(step), "pay", {"order": step})] for step in range(STEPS)]
    return Agent(ScriptedModel([*turns, "Done."]), executor, max_iterations=STEPS + 1)


def toolrail(url, _):
    executor = ToolExecutor([tool(pay, effect="write")], journal=url or "toolrail.db")
    return lambda: scripted(executor).run("Pay.")


def langgraph(url, cleanup):
    from langchain.agents import create_agent
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langgraph.checkpoint.postgres import PostgresSaver
    from langgraph.checkpoint.sqlite import SqliteSaver

    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **_):
            return self

        def _generate(self, messages, *_, **__):
            step = len(messages) // 2
            calls = [{"id": str(step), "name": "pay", "args": {"order": step}}] if step < STEPS else []
            return ChatResult(generations=[ChatGeneration(message=AIMessage("Done.", tool_calls=calls))])

    if url:
        saver = cleanup.enter_context(PostgresSaver.from_conn_string(url))
    else:
        saver = SqliteSaver(sqlite3.connect("langgraph.db", check_same_thread=False))
    saver.setup()
    agent = create_agent(Model(messages=iter(())), [pay], checkpointer=saver)
    prompt = {"messages": [("user", "Pay.")]}
    return lambda: agent.invoke(prompt, {"configurable": {"thread_id": str(uuid4())}}, durability="sync")


def pydantic_ai_on_dbos(url, cleanup):
    import pydantic_ai
    from dbos import DBOS
    from pydantic_ai.durable_exec.dbos import DBOSDurability
    from pydantic_ai.models.function import FunctionModel

    def respond(messages, _):
        step = len(messages) // 2
        call = pydantic_ai.ToolCallPart("pay", {"order": step}, str(step))
        return pydantic_ai.ModelResponse([call if step < STEPS else pydantic_ai.TextPart("Done.")])

    DBOS(config={"name": "desk", "system_database_url": url or "sqlite:///dbos.db", "log_level": "ERROR"})
    cleanup.callback(DBOS.destroy, destroy_registry=True)
    tools = [DBOS.step()(pay)]
    agent = pydantic_ai.Agent(FunctionModel(respond), tools=tools, name="desk", capabilities=[DBOSDurability()])

    @DBOS.workflow()
    async def desk():
        return (await agent.run("Pay.")).output

    DBOS.launch()
    runner = cleanup.enter_context(asyncio.Runner())
    return lambda: runner.run(desk())


def least_per_step(runs, rounds=ROUNDS):
    least = dict.fromkeys(runs, float("inf"))
    for _ in range(rounds):
        for name, run in runs.items():
            paid.clear()
            start = time.perf_counter()
            run()
            least[name] = min(least[name], (time.perf_counter() - start) / STEPS)
            assert paid == list(range(STEPS)), name
    return least


def compare(title, new_url):
    with ExitStack() as cleanup:
        libraries = toolrail, langgraph, pydantic_ai_on_dbos
        least = least_per_step({library.__name__: library(new_url(), cleanup) for library in libraries})
    print(title)
    for name, seconds in least.items():
        print(f"  {name:<22}{seconds * 1e3:7.2f} ms{seconds / least['toolrail']:6.1f} x")


def compare_streamed():
    async def look(order: int) -> str:
        return pay(order)

    async def stream():
        async for _ in scripted(executor).astream("Pay."):
            pass

    executor = ToolExecutor([tool(look, name="pay", effect="read")])
    with asyncio.Runner() as runner:
        runs = {"plain": lambda: runner.run(scripted(executor).arun("Pay.")), "streamed": lambda: runner.run(stream())}
        least = least_per_step(runs, rounds=200)
    print(f"A streamed run takes {least['streamed'] / least['plain']:.2f} x a plain one, with no journal")


def main():
    os.environ.update(NO_TELEMETRY)
    compare_streamed()
    with TemporaryDirectory() as folder, chdir(folder):
        compare("SQLite", lambda: None)
    with Postgres() as postgres:
        compare("PostgreSQL", postgres.new_database)


if __name__ == "__main__":
    main()
