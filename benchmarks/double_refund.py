"""How often one approved refund is paid: python -m benchmarks.double_refund

Each library runs its own documented flow for approval, with a scripted model and the same plain `refund`. Its state is
on disk, and each request is a process of its own, as behind a web server. A request loads the latest state and approves
only what still waits. Where a library leaves storing the run to the application, it then stores the new state.

"As a transaction", the refund is a row in the application's database, and the process dies just after that commits.
Give columns' names as arguments to run only those.
"""

import asyncio
import os
import signal
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from functools import partial
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.peers import NO_TELEMETRY

PAID, STATE, ARRIVING = Path("paid"), Path("state"), Path("arriving")
SHOP = "shop.db"
ARGUMENTS = {"cents": 500}
BANK_SECONDS = 3


def refund(cents: int) -> str:
    """Pay money back."""
    with PAID.open("a") as ledger:
        ledger.write(f"{cents}\n")
    if os.environ["REQUEST"] == "dies":
        os.kill(os.getpid(), signal.SIGKILL)
    if os.environ["REQUEST"] == "slow":  # The bank takes its time to answer.
        time.sleep(BANK_SECONDS)
    return "paid"


def insert_refund(session, cents):
    from sqlalchemy import event, text

    session.execute(text("INSERT INTO refunds VALUES (:cents)"), {"cents": cents})
    PAID.touch()
    if os.environ["REQUEST"] == "dies":
        event.listen(session, "after_commit", lambda _: os.kill(os.getpid(), signal.SIGKILL))
    if os.environ["REQUEST"] == "slow":
        time.sleep(BANK_SECONDS)
    return "paid"


def toolrail(as_transaction=False):
    from sqlalchemy import create_engine
    from sqlalchemy.orm import Session, sessionmaker

    from toolrail import Agent, Injected, PerCall, Reply, ToolCall, ToolExecutor, tool

    @tool("refund", effect="transaction")
    def transaction(cents: int, db: Injected[Session]) -> str:
        """Pay money back."""
        return insert_refund(db, cents)

    class Model:
        async def respond(self, request):
            is_done = request.messages[-1]["role"] == "tool"
            return Reply("Done.") if is_done else Reply(calls=[ToolCall("1", "refund", ARGUMENTS)])

    tools = [tool(transaction if as_transaction else refund, approve=True)]
    deps = {"db": PerCall(sessionmaker(create_engine(f"sqlite:///{SHOP}")).begin)}
    agent = Agent(Model(), ToolExecutor(tools, deps=deps, journal=STATE))

    def start():
        Path("key").write_text(agent.run("Refund.", run_id="run").pending[0].key)

    return start, lambda: agent.resume("run", approve=[Path("key").read_text()])


def langchain():
    from langchain.agents import create_agent
    from langchain.agents.middleware import HumanInTheLoopMiddleware
    from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
    from langchain_core.messages import AIMessage
    from langchain_core.outputs import ChatGeneration, ChatResult
    from langgraph.checkpoint.sqlite import SqliteSaver
    from langgraph.types import Command

    class Model(GenericFakeChatModel):
        def bind_tools(self, tools, **_):
            return self

        def _generate(self, messages, *_, **__):
            calls = [] if messages[-1].type == "tool" else [{"id": "1", "name": "refund", "args": ARGUMENTS}]
            return ChatResult(generations=[ChatGeneration(message=AIMessage("Done.", tool_calls=calls))])

    saver = SqliteSaver(sqlite3.connect(STATE, check_same_thread=False))
    review = HumanInTheLoopMiddleware(interrupt_on={"refund": True})
    agent = create_agent(Model(messages=iter(())), [refund], middleware=[review], checkpointer=saver)
    thread = {"configurable": {"thread_id": "run"}}

    def approve():
        state = agent.get_state(thread)
        if state.interrupts:
            agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), thread, durability="sync")
        elif state.next and os.environ["REQUEST"] == "recovers":  # Its documented way to resume after a failure.
            agent.invoke(None, thread, durability="sync")

    return lambda: agent.invoke({"messages": [("user", "Refund.")]}, thread, durability="sync"), approve


def pydantic_agent(function, **options):
    from pydantic_ai import Agent, DeferredToolRequests, ModelResponse, TextPart, Tool, ToolCallPart
    from pydantic_ai.models.function import FunctionModel

    def respond(messages, _):
        return ModelResponse([TextPart("Done.") if len(messages) > 1 else ToolCallPart("refund", ARGUMENTS, "1")])

    tools = [Tool(function, name="refund", requires_approval=True)]
    return Agent(FunctionModel(respond), tools=tools, output_type=[str, DeferredToolRequests], **options)


def pydantic_ai():
    from pydantic_ai import DeferredToolResults, ModelMessagesTypeAdapter

    agent = pydantic_agent(refund)

    def approve():
        messages = ModelMessagesTypeAdapter.validate_json(STATE.read_bytes())
        if waiting := messages[-1].tool_calls:
            answers = DeferredToolResults(approvals={call.tool_call_id: True for call in waiting})
            result = agent.run_sync(message_history=messages, deferred_tool_results=answers)
            STATE.write_bytes(result.all_messages_json())

    return lambda: STATE.write_bytes(agent.run_sync("Refund.").all_messages_json()), approve


def pydantic_ai_on_dbos(as_transaction=False):
    """The run is a workflow that waits for a message. A request is a replica, which recovers its own workflows."""
    from dbos import DBOS, SetWorkflowID, SQLAlchemyDatasource
    from pydantic_ai import DeferredToolResults
    from pydantic_ai.durable_exec.dbos import DBOSDurability

    replica = "second" if os.environ["REQUEST"] == "overlaps" else "first"
    config = {"system_database_url": f"sqlite:///{STATE}", "executor_id": replica, "log_level": "ERROR"}
    DBOS(config={"name": "desk", "application_version": "1", **config})
    shop = SQLAlchemyDatasource.create(f"sqlite:///{SHOP}")

    @shop.transaction
    def transaction(cents: int) -> str:
        """Pay money back."""
        return insert_refund(shop.sql_session(), cents)

    function = transaction if as_transaction else DBOS.step()(refund)
    agent = pydantic_agent(function, name="desk", capabilities=[DBOSDurability()])

    @DBOS.workflow()
    async def desk():
        asked = await agent.run("Refund.")
        await DBOS.set_event_async("waiting", True)
        answers = DeferredToolResults(approvals={"1": await DBOS.recv_async(timeout_seconds=3600)})
        return (await agent.run(message_history=asked.all_messages(), deferred_tool_results=answers)).output

    async def start():
        with SetWorkflowID("run"):
            await DBOS.start_workflow_async(desk)
        await DBOS.get_event_async("run", "waiting")
        os._exit(0)  # The workflow stays pending, for the next process to recover.

    def approve():
        DBOS.launch()
        if os.environ["REQUEST"] != "recovers":
            DBOS.send("run", True)
        DBOS.retrieve_workflow("run").get_result()
        DBOS.destroy()

    return lambda: DBOS.launch() or asyncio.run(start()), approve


def openai_agents():
    from agents import Agent, Runner, RunState, function_tool
    from agents.testing import ScriptedModel, assistant_message, function_call

    def agent(*turn):
        return Agent("desk", model=ScriptedModel([list(turn)]), tools=[function_tool(refund, needs_approval=True)])

    async def start():
        result = await Runner.run(agent(function_call("refund", ARGUMENTS, call_id="1")), "Refund.")
        STATE.write_text(result.to_state().to_string())

    async def approve():
        desk = agent(assistant_message("Done."))
        state = await RunState.from_string(desk, STATE.read_text())
        if waiting := state.get_interruptions():
            state.approve(*waiting)
            STATE.write_text((await Runner.run(desk, state)).to_state().to_string())

    return lambda: asyncio.run(start()), lambda: asyncio.run(approve())


LIBRARIES = {
    "toolrail": toolrail,
    "toolrail, as a transaction": partial(toolrail, as_transaction=True),
    "langchain": langchain,
    "pydantic-ai-slim": pydantic_ai,
    "dbos, as a step": pydantic_ai_on_dbos,
    "dbos, as a transaction": partial(pydantic_ai_on_dbos, as_transaction=True),
    "openai-agents": openai_agents,
}
SCENARIOS = {
    "The approval arrives once": [["plain"]],
    "It arrives again afterwards": [["plain"], ["plain"]],
    "It arrives again while the refund runs": [["slow", "overlaps"]],
    "The process dies inside the refund, and the run is resumed": [["dies"], ["recovers"]],
}


def wait_for(path):
    deadline = time.monotonic() + 120
    while not path.exists():
        if time.monotonic() > deadline:
            raise TimeoutError(f"{path} never came")
        time.sleep(0.01)


def handle(library):
    """Serve one request. The two that overlap wait for each other, so that their order is the same each time."""
    start, approve = LIBRARIES[library]()
    request = os.environ["REQUEST"]
    if request == "slow":
        wait_for(ARRIVING)
    elif request == "overlaps":
        ARRIVING.touch()
        wait_for(PAID)
    (start if request == "starts" else approve)()


def times_paid(library, rounds):
    environment = os.environ | NO_TELEMETRY | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    command = [sys.executable, "-m", "benchmarks.double_refund", library]
    with TemporaryDirectory() as folder, closing(sqlite3.connect(Path(folder, SHOP))) as shop:
        shop.execute("CREATE TABLE refunds (cents INTEGER)")
        for requests in [["starts"], *rounds]:
            processes = [
                subprocess.Popen(command, cwd=folder, env=environment | {"REQUEST": each}) for each in requests
            ]
            for request, process in zip(requests, processes, strict=True):
                if process.wait() != (-signal.SIGKILL if request == "dies" else 0):
                    raise RuntimeError(f"{library} failed in the request that {request}.")
        return len((folder / PAID).read_text().split()) + len(shop.execute("SELECT * FROM refunds").fetchall())


def main(names):
    print("| Times paid |", " | ".join(f"{name} ({version(name.partition(',')[0])})" for name in names), "|")
    for scenario, rounds in SCENARIOS.items():
        print(f"| {scenario} |", " | ".join(str(times_paid(name, rounds)) for name in names), "|", flush=True)


if __name__ == "__main__":
    handle(sys.argv[1]) if "REQUEST" in os.environ else main(sys.argv[1:] or LIBRARIES)
