"""One message of the user is one exchange, whatever a framework does to its history and whichever agent makes the call.

A run may make two refunds. Every agent has an executor of its own, and they share one journal.
"""

import asyncio
import itertools
from contextlib import ExitStack, closing, suppress

import agents
import pydantic_ai as ai
import pytest
from agents.testing import ScriptedModel, assistant_message, function_call
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, SummarizationMiddleware, before_model
from langchain_core import tools as lc
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, RetryPolicy, interrupt
from pydantic_ai.capabilities import ProcessHistory
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from toolrail import Budget, Journal, JournalError, Later, ToolExecutor, tool
from toolrail.integrations.langchain import to_langchain
from toolrail.integrations.openai_agents import to_openai_agents
from toolrail.integrations.pydantic_ai import to_pydantic_ai

ONE, TWO, THREE = (("refund", {"order": order}) for order in (1, 2, 3))
WAIT, DELEGATE, DONE = ("wait", {}), ("delegate", {"input": "Go."}), None
IDS = map("call-{}".format, itertools.count())


@pytest.fixture
def paid():
    return []


@pytest.fixture
def executor(paid, tmp_path):
    @tool(effect="write", budget=Budget(lambda _: 1, 2, per="run", name="refunds"))
    def refund(order: int) -> str:
        """Pay money back."""
        paid.append(order)
        return "paid"

    with ExitStack() as exits:
        yield lambda: ToolExecutor([refund], journal=exits.enter_context(closing(Journal(tmp_path / "j.db"))))


def wait() -> str:
    """Be a tool that the framework runs, and asks about, by itself."""
    return "waited"


# LangChain


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def graph(tools, *steps, **options):
    calls = (step and [{"id": next(IDS), "name": step[0], "args": step[1]}] for step in steps)
    replies = (AIMessage("", tool_calls=each) if each else AIMessage("Done.") for each in calls)
    return create_agent(Scripted(messages=replies), tools, **options)


def saved_at_once(agent):
    """A scripted model can be quicker than a checkpoint that is saved in the background."""
    return {"durability": "sync"} if agent.checkpointer else {}


def summarising():
    return SummarizationMiddleware(
        Scripted(messages=itertools.cycle(["So far."])), trigger=("messages", 3), keep=("messages", 2)
    )


def rewriting(rewrite):
    @before_model
    def rewritten(state, runtime):
        return {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *rewrite(state["messages"])]}

    return rewritten


COMPACTIONS = {
    "none": lambda: rewriting(list),
    "summary": summarising,
    "nothing but a summary": lambda: rewriting(lambda _: [HumanMessage("So far.")]),
    "the last two": lambda: rewriting(lambda messages: messages[-2:]),
    "a reminder": lambda: rewriting(lambda messages: [*messages, HumanMessage("Be brief.")]),
}
THREAD = {"configurable": {"thread_id": "1"}}
GO = {"messages": [("user", "Go.")]}


@pytest.mark.parametrize("compaction", COMPACTIONS)
@pytest.mark.parametrize("saver", [InMemorySaver, lambda: None])
def test_langchain_starts_anew_with_the_users_message_and_not_with_compaction(executor, paid, compaction, saver):
    steps = [ONE, TWO, ONE, THREE, DONE] * 2
    agent = graph(to_langchain(executor()), *steps, middleware=[COMPACTIONS[compaction]()], checkpointer=saver())
    agent.invoke(GO, THREAD, **saved_at_once(agent))
    assert paid == [1, 2]
    asyncio.run(agent.ainvoke(GO, THREAD, **saved_at_once(agent)))
    assert paid == [1, 2, 1, 2]


@pytest.mark.parametrize("compaction", COMPACTIONS)
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_langchain_stays_in_its_exchange_after_a_pause_that_is_not_ours(executor, paid, compaction, durability):
    middleware = [COMPACTIONS[compaction](), HumanInTheLoopMiddleware({"wait": True})]
    steps = [ONE, WAIT, ONE, DONE] * 2
    agent = graph([*to_langchain(executor()), wait], *steps, middleware=middleware, checkpointer=InMemorySaver())
    for expected in [1], [1, 1]:
        assert agent.invoke(GO, THREAD, durability=durability)["__interrupt__"]
        agent.invoke(Command(resume={"decisions": [{"type": "approve"}]}), THREAD, durability=durability)
        assert paid == expected


@pytest.mark.parametrize("compaction", ["none", "summary"])
def test_a_fork_goes_back_to_the_exchange_that_it_is_from(executor, paid, compaction):
    steps = [ONE, DONE, TWO, DONE, *[ONE, DONE] * 2]
    middleware = [COMPACTIONS[compaction]()]
    agent = graph(to_langchain(executor()), *steps, middleware=middleware, checkpointer=InMemorySaver())
    agent.invoke(GO, THREAD, durability="sync")
    forks = [state.config for state in agent.get_state_history(THREAD) if state.next == ("model",)]
    agent.invoke(GO, THREAD, durability="sync")
    for fork in forks:
        agent.invoke(None, fork, durability="sync")
    assert (len(forks), paid) == (2, [1, 2])


@pytest.mark.parametrize("saver", [InMemorySaver, lambda: None])
def test_an_agent_that_a_langchain_tool_invokes_is_in_the_same_exchange(executor, paid, saver):
    inner = graph(to_langchain(executor()), *[ONE, DONE, ONE, TWO, THREE, DONE] * 2)

    @lc.tool
    def delegate(input: str) -> str:
        """Ask the clerk."""
        return inner.invoke({"messages": [("user", input)]})["messages"][-1].content

    outer = graph([*to_langchain(executor()), delegate], *[DELEGATE, ONE, DELEGATE, DONE] * 2, checkpointer=saver())
    for expected in [1, 2], [1, 2, 1, 2]:
        list(outer.stream(GO, THREAD, **saved_at_once(outer)))
        assert paid == expected


def test_parallel_branches_and_a_node_that_is_retried_are_one_exchange(executor, paid):
    failures = [ConnectionError()]

    def branch(state):
        graph(to_langchain(executor()), ONE, DONE).invoke(GO)
        with suppress(IndexError):
            raise failures.pop()

    outer = StateGraph(MessagesState)
    for name in "left", "right":
        outer.add_node(name, branch, retry_policy=RetryPolicy(initial_interval=0, jitter=False)).set_entry_point(name)
    outer.compile().invoke(GO)
    assert (paid, failures) == ([1], [])


def test_a_write_whose_result_came_after_its_run_is_not_made_again_in_the_next_message(paid, tmp_path):
    @tool(effect="write")
    def refund(order: int) -> str | Later:
        """Start to pay money back."""
        paid.append(order)
        return Later()

    with closing(Journal(tmp_path / "j.db")) as journal:
        executor = ToolExecutor([refund], journal=journal)
        agent = graph(to_langchain(executor), *[ONE, DONE] * 2, checkpointer=InMemorySaver())
        agent.invoke(GO, THREAD)
        (waiting,) = executor.pending()
        executor.answer(waiting.key, "receipt-1")
        assert "receipt-1" in agent.invoke(GO, THREAD)["messages"][-2].content
    assert paid == [1]


def test_a_write_is_refused_if_the_journal_cannot_say_which_exchange_it_is_in(executor, paid, monkeypatch):
    def away(keys):
        raise JournalError("Away.")

    ours = executor()
    monkeypatch.setattr(ours.store.marks, "find_all", away)
    told = graph(to_langchain(ours), ONE, DONE).invoke(GO)["messages"][2].content
    assert "journal is unavailable" in told and paid == []


@pytest.mark.parametrize("before", [[], [HumanMessage("Thanks.")], [SystemMessage("It is Monday.")]])
def test_a_message_that_comes_through_an_interrupt_opens_an_exchange(executor, paid, before):
    chat = StateGraph(MessagesState)
    chat.add_node("agent", graph(to_langchain(executor()), ONE, DONE, ONE, DONE))
    chat.add_node("user", lambda state: {"messages": [*before, HumanMessage(interrupt("Your turn."))]})
    chat.set_entry_point("agent").add_edge("agent", "user").add_edge("user", "agent")
    app, thread = chat.compile(InMemorySaver()), {"configurable": {"thread_id": next(IDS)}}
    app.invoke({"messages": [("user", "Refund.")]}, thread, durability="sync")
    app.invoke(Command(resume="Once more."), thread, durability="sync")
    assert paid == [1, 1]


# pydantic-ai


def pydantic_agent(executor, *steps, **options):
    steps = iter(steps)

    def respond(messages, info):
        step = next(steps)
        return ai.ModelResponse([ai.ToolCallPart(*step) if step else ai.TextPart("Done.")])

    async def stream(messages, info):
        (part,) = respond(messages, info).parts
        yield {0: DeltaToolCall(part.tool_name, part.args_as_json_str())} if part.part_kind == "tool-call" else "Done."

    model = FunctionModel(respond, stream_function=stream)
    return ai.Agent(model, toolsets=[to_pydantic_ai(executor)], output_type=[str, ai.DeferredToolRequests], **options)


PROCESSORS = {
    "none": list,
    "the last two": lambda messages: messages[-2:],
    "the first and the last two": lambda messages: [messages[0], *messages[1:][-2:]],
    "nothing but a summary": lambda _: [ai.ModelRequest([ai.UserPromptPart("So far.")])],
}


@pytest.mark.parametrize("processor", PROCESSORS)
def test_pydantic_ai_starts_anew_with_the_users_message_and_not_with_compaction_or_a_pause(executor, paid, processor):
    steps = [ONE, TWO, ONE, WAIT, ONE, THREE, DONE] * 2
    options = {"capabilities": [ProcessHistory(lambda messages: PROCESSORS[processor](messages))]}
    agent = pydantic_agent(executor(), *steps, tools=[ai.Tool(wait, requires_approval=True)], **options)

    async def answer(history):
        paused = await agent.run("Go.", message_history=history)
        answers = paused.output.build_results(approve_all=True)
        history = ai.ModelMessagesTypeAdapter.validate_json(paused.all_messages_json())
        return (await agent.run(message_history=history, deferred_tool_results=answers)).all_messages()

    history = asyncio.run(answer(None))
    assert paid == [1, 2]
    asyncio.run(answer(history))
    assert paid == [1, 2, 1, 2]


@pytest.mark.parametrize("done", [DONE, ("final_result", {"response": 1})])
def test_a_message_that_pauses_before_its_first_write_still_starts_anew(executor, paid, done):
    agent = pydantic_agent(executor(), *[WAIT, ONE, done] * 2, tools=[ai.Tool(wait, requires_approval=True)])
    output = {"output_type": [int if done else str, ai.DeferredToolRequests]}
    history = None
    for expected in [1], [1, 1]:
        paused = asyncio.run(agent.run("Go.", message_history=history, **output))
        answers = paused.output.build_results(approve_all=True)
        resuming = agent.run(message_history=paused.all_messages(), deferred_tool_results=answers, **output)
        history = asyncio.run(resuming).all_messages()
        assert paid == expected


def test_an_agent_that_a_pydantic_ai_tool_runs_is_in_the_same_exchange_at_any_depth(executor, paid):
    def above(inner, *steps):
        async def delegate(input: str) -> str:
            return (await inner.run(input)).output

        return pydantic_agent(executor(), *steps * 2, tools=[delegate])

    clerk = pydantic_agent(executor(), *[ONE, TWO, THREE, DONE] * 2)
    desk = above(above(clerk, DELEGATE, TWO, DONE), ONE, DELEGATE, DONE)

    async def answer():
        async with desk.run_stream("Go.") as result:
            await result.get_output()

    for expected in [1, 2], [1, 2, 1, 2]:
        asyncio.run(answer())
        assert paid == expected


def test_an_approval_that_a_browser_sends_twice_with_its_own_history_pays_once(executor, paid):
    asking = ToolExecutor([each.replace(approve=True) for each in executor()])
    agent = pydantic_agent(asking, DONE, DONE)
    for _ in range(2):
        history = [ai.ModelRequest([ai.UserPromptPart("Go.")]), ai.ModelResponse([ai.ToolCallPart(*ONE, "1")])]
        answers = ai.DeferredToolResults(approvals={"1": True})
        asyncio.run(agent.run(message_history=history, deferred_tool_results=answers, conversation_id="chat"))
    assert paid == [1]


# The Agents SDK


def sdk_agent(name, executor, *steps, tools=(), **options):
    script = [[function_call(*step, call_id=next(IDS)) if step else assistant_message("Done.")] for step in steps]
    return agents.Agent(name, model=ScriptedModel(script), tools=[*to_openai_agents(executor), *tools], **options)


def run(agent, given="Go.", **options):
    return asyncio.run(agents.Runner.run(agent, given, **options))


def approved(agent, result):
    state = asyncio.run(agents.RunState.from_string(agent, result.to_state().to_string()))
    (asked,) = state.get_interruptions()
    state.approve(asked)
    return state


@pytest.mark.parametrize("input_filter", [None, lambda data: data.clone(pre_handoff_items=(), new_items=())])
def test_a_handoff_stays_in_the_exchange_and_a_sessions_next_message_does_not(executor, paid, input_filter):
    billing = sdk_agent("billing", executor(), *[ONE, TWO, THREE, DONE] * 2)
    handoff = agents.handoff(billing, input_filter=input_filter)
    desk = sdk_agent("desk", executor(), *[ONE, (handoff.tool_name, {})] * 2, handoffs=[handoff])
    with closing(agents.SQLiteSession("1")) as session:
        for expected in [1, 2], [1, 2, 1, 2]:
            run(desk, session=session)
            assert paid == expected


@pytest.mark.parametrize("needs_approval", [False, True])
def test_an_agent_that_is_a_tool_is_in_the_same_exchange(executor, paid, needs_approval):
    clerk = sdk_agent("clerk", executor(), ONE, TWO, THREE, DONE)
    delegate = clerk.as_tool("delegate", "Ask the clerk.", needs_approval=needs_approval)
    desk = sdk_agent("desk", executor(), ONE, DELEGATE, DONE, tools=[delegate])
    result = run(desk)
    if needs_approval:
        run(desk, approved(desk, result))
    assert paid == [1, 2]


def test_an_inner_agents_pause_in_a_streamed_run_keeps_the_exchange(executor, paid):
    async def streamed(given):
        result = agents.Runner.run_streamed(desk, given)
        async for _ in result.stream_events():
            pass
        return result

    asking = ToolExecutor([each.replace(approve=True) for each in executor()], journal=executor().journal)
    delegate = sdk_agent("clerk", asking, TWO, DONE).as_tool("delegate", "Ask the clerk.")
    desk = sdk_agent("desk", executor(), ONE, DELEGATE, ONE, THREE, DONE, tools=[delegate])
    asyncio.run(streamed(approved(desk, asyncio.run(streamed("Go.")))))
    assert paid == [1, 2]


def test_the_agents_sdk_stays_in_its_exchange_after_a_pause_that_is_not_ours(executor, paid):
    desk = sdk_agent("desk", executor(), ONE, WAIT, ONE, DONE, tools=[agents.function_tool(wait, needs_approval=True)])
    run(desk, approved(desk, run(desk)))
    assert paid == [1]


def test_an_input_that_ends_with_results_continues_their_exchange(executor, paid):
    desk = sdk_agent("desk", executor(), ONE, ONE, ONE, tool_use_behavior="stop_on_first_tool")
    history = run(desk, run(desk).to_input_list()).to_input_list()
    assert paid == [1]
    run(desk, [*history, {"role": "user", "content": "Again."}])
    assert paid == [1, 1]
