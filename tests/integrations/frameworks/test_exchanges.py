"""One message of the user is one exchange, whatever a framework does to its history and whichever agent makes the call.

A run may make two refunds. Every agent has an executor of its own, and they share one journal.
"""

import asyncio
import copy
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

from toolrail import Approval, Budget, Journal, JournalError, Later, ToolExecutor, tool
from toolrail.integrations.langchain import to_langchain
from toolrail.integrations.openai_agents import to_openai_agents
from toolrail.integrations.pydantic_ai import to_pydantic_ai

ONE, TWO, THREE = (("refund", {"order": order}) for order in (1, 2, 3))
WAIT, DELEGATE, DONE = ("wait", {}), ("delegate", {"input": "Go."}), None
OUTAGE = "outage"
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


class Outage(Exception):
    pass


def played(step):
    if step == OUTAGE:
        raise Outage
    return step


def wait() -> str:
    """Be a tool that the framework runs, and asks about, by itself."""
    return "waited"


# LangChain


class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self


def graph(tools, *steps, **options):
    def reply(step):
        calls = [{"id": next(IDS), "name": step[0], "args": step[1]}] if step else []
        return AIMessage("" if calls else "Done.", tool_calls=calls)

    return create_agent(Scripted(messages=map(reply, map(played, steps))), tools, **options)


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


@pytest.mark.parametrize("compaction", COMPACTIONS)
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_langchain_stays_in_its_exchange_after_a_breakpoint(executor, paid, compaction, durability):
    options = {"middleware": [COMPACTIONS[compaction]()], "checkpointer": InMemorySaver()}
    agent = graph(to_langchain(executor()), *[ONE, ONE, DONE] * 2, interrupt_before=["model"], **options)
    for expected in [1], [1, 1]:
        for given in GO, None, None, None:
            agent.invoke(given, THREAD, durability=durability)
        assert paid == expected


@pytest.mark.parametrize("compaction", COMPACTIONS)
@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_langchain_message_after_a_failure_stays_in_the_exchange(executor, paid, compaction, durability):
    options = {"middleware": [COMPACTIONS[compaction]()], "checkpointer": InMemorySaver()}
    agent = graph(to_langchain(executor()), *[ONE, OUTAGE, OUTAGE, ONE, DONE] * 2, **options)
    for expected in [1], [1, 1]:
        for _ in range(2):
            with pytest.raises(Outage):
                agent.invoke(GO, THREAD, durability=durability)
        agent.invoke({"messages": [("user", "Try again.")]}, THREAD, durability=durability)
        assert paid == expected


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_workers_answer_is_not_the_users_if_the_graph_then_fails(executor, paid, durability):
    reviews = map(played, [OUTAGE, DONE, DONE])
    team = StateGraph(MessagesState)
    team.add_node("worker", graph(to_langchain(executor()), *[ONE, DONE] * 3)).set_entry_point("worker")
    team.add_node("review", lambda state: next(reviews)).add_edge("worker", "review")
    app = team.compile(InMemorySaver())
    with pytest.raises(Outage):
        app.invoke(GO, THREAD, durability=durability)
    for expected in [1], [1, 1]:
        app.invoke(GO, THREAD, durability=durability)
        assert paid == expected


@pytest.mark.parametrize("earlier", [0, 1])
def test_a_message_that_is_sent_again_after_a_crash_that_saved_nothing_pays_once(executor, paid, earlier):
    saver = InMemorySaver()
    for _ in range(earlier):
        graph([], DONE, checkpointer=saver).invoke(GO, THREAD, durability="exit")
    before = copy.deepcopy((saver.storage, saver.writes))
    for _ in range(2):
        saver.storage, saver.writes = copy.deepcopy(before)
        graph(to_langchain(executor()), ONE, DONE, checkpointer=saver).invoke(GO, THREAD, durability="exit")
    assert paid == [1]


@pytest.mark.parametrize("durability", ["sync", "exit"])
def test_a_graph_that_answers_with_a_tools_result_starts_anew(executor, paid, durability):
    (refund,) = to_langchain(executor())
    refund.return_direct = True
    agent = graph([refund], ONE, ONE, checkpointer=InMemorySaver())
    for expected in [1], [1, 1]:
        agent.invoke(GO, THREAD, durability=durability)
        assert paid == expected


@pytest.mark.parametrize("thread", [lambda: "clerk", lambda: next(IDS)], ids=["lasting", "fresh"])
@pytest.mark.parametrize("is_paused", [False, True])
def test_an_inner_graph_with_a_thread_of_its_own_is_in_the_same_exchange(executor, paid, thread, is_paused):
    inner = graph(to_langchain(executor()), *[ONE, DONE, ONE, TWO, THREE, DONE] * 2, checkpointer=InMemorySaver())

    @lc.tool
    def delegate(input: str) -> str:
        """Ask the clerk."""
        return inner.invoke(GO, {"configurable": {"thread_id": thread()}}, durability="sync")["messages"][-1].content

    pause = {"interrupt_before": ["tools"], "checkpointer": InMemorySaver()} if is_paused else {}
    outer = graph([*to_langchain(executor()), delegate], *[DELEGATE, ONE, DELEGATE, DONE] * 2, **pause)
    for expected in [1, 2], [1, 2, 1, 2]:
        for given in [GO, None, None, None] if is_paused else [GO]:
            asyncio.run(outer.ainvoke(given, THREAD if is_paused else {}, **saved_at_once(outer)))
        assert paid == expected


# pydantic-ai


def pydantic_agent(executor, *steps, **options):
    steps = iter(steps)

    def respond(messages, info):
        step = played(next(steps))
        return ai.ModelResponse([ai.ToolCallPart(*step) if step else ai.TextPart("Done.")])

    async def stream(messages, info):
        (part,) = respond(messages, info).parts
        yield {0: DeltaToolCall(part.tool_name, part.args_as_json_str())} if part.part_kind == "tool-call" else "Done."

    model = FunctionModel(respond, stream_function=stream)
    toolsets = [to_pydantic_ai(executor)] if executor else []
    return ai.Agent(model, toolsets=toolsets, output_type=[str, ai.DeferredToolRequests], **options)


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
        return pydantic_agent(executor(), *steps * 2, tools=[delegating(inner)])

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


def delegating(inner):
    async def delegate(input: str) -> str:
        return (await inner.run(input)).output

    return delegate


@pytest.mark.parametrize("processor", PROCESSORS)
@pytest.mark.parametrize("keeps_failed_run", [False, True])
def test_a_pydantic_ai_message_after_a_failure_stays_in_the_exchange(executor, paid, processor, keeps_failed_run):
    options = {"capabilities": [ProcessHistory(lambda messages: PROCESSORS[processor](messages))]}
    agent, history = pydantic_agent(executor(), *[ONE, OUTAGE, OUTAGE, ONE, DONE] * 2, **options), None
    for expected in [1], [1, 1]:
        for _ in range(2):
            with ai.capture_run_messages() as failed, pytest.raises(Outage):
                asyncio.run(agent.run("Go.", message_history=history, conversation_id="chat"))
            history = failed if keeps_failed_run else history
        history = asyncio.run(agent.run("Try again.", message_history=history, conversation_id="chat")).all_messages()
        assert paid == expected


@pytest.mark.parametrize("is_streamed", [False, True])
def test_a_conversation_id_without_a_history_starts_anew_after_any_answer(executor, paid, is_streamed):
    agent = pydantic_agent(executor(), ONE, DONE, ONE, OUTAGE, DONE, ONE, DONE)

    async def answer():
        if not is_streamed:
            return await agent.run("Go.", conversation_id="chat")
        async with agent.run_stream("Go.", conversation_id="chat") as result:
            return await result.get_output()

    for _ in range(4):
        with suppress(Outage):
            asyncio.run(answer())
    assert paid == [1, 1, 1]


@pytest.mark.parametrize("keeps_failed_run", [False, True])
def test_a_failed_message_is_sent_again_to_an_agent_that_only_delegates(executor, paid, keeps_failed_run):
    clerk = pydantic_agent(executor(), *[ONE, DONE] * 3)
    desk = pydantic_agent(None, DONE, DELEGATE, OUTAGE, *[DELEGATE, DONE] * 2, tools=[delegating(clerk)])
    history = asyncio.run(desk.run("Hello.")).all_messages()
    with ai.capture_run_messages() as failed, pytest.raises(Outage):
        asyncio.run(desk.run("Go.", message_history=history))
    history = failed if keeps_failed_run else history
    for expected in [1], [1, 1]:
        history = asyncio.run(desk.run("Go.", message_history=history)).all_messages()
        assert paid == expected


def test_an_output_that_a_tool_submits_is_an_answer_even_inside_an_except_block(executor, paid):
    async def wait(ctx: ai.RunContext) -> None:
        await ctx.submit_output("final_result", {"response": 1})

    agent = pydantic_agent(executor(), ONE, OUTAGE, *[ONE, WAIT] * 2, tools=[wait])

    async def chat():
        try:
            await agent.run("Go.", conversation_id="chat")
        except Outage:
            result = await agent.run("Go.", conversation_id="chat", output_type=int)
        assert paid == [1]
        await agent.run("Go.", message_history=result.all_messages(), output_type=int)

    asyncio.run(chat())
    assert paid == [1, 1]


# The Agents SDK


def sdk_agent(name, executor, *steps, tools=(), **options):
    def reply(step):
        if step == OUTAGE:
            return Outage()
        name = next(IDS)
        return [function_call(*step, call_id=name) if step else assistant_message("Done.", item_id=f"msg_{name}")]

    ours = to_openai_agents(executor) if executor else []
    return agents.Agent(name, model=ScriptedModel(list(map(reply, steps))), tools=[*ours, *tools], **options)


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


@pytest.mark.parametrize("approve", [False, Approval(when=lambda _: False)])
def test_an_input_that_ends_with_results_continues_their_exchange(executor, paid, approve):
    ours = ToolExecutor([each.replace(approve=approve) for each in executor()], journal=executor().journal)
    desk = sdk_agent("desk", ours, ONE, ONE, ONE, tool_use_behavior="stop_on_first_tool")
    history = run(desk).to_input_list()
    continued = run(desk, history)
    assert paid == [1]
    history = history if continued.interruptions else continued.to_input_list()
    run(desk, [*history, {"role": "user", "content": "Again."}])
    assert paid == [1, 1]


@pytest.mark.parametrize("desk_has_our_tools", [False, True])
def test_the_agents_sdk_resumes_an_exchange_where_only_an_inner_agent_wrote(executor, paid, desk_has_our_tools):
    delegate = sdk_agent("clerk", executor(), ONE, DONE, ONE, DONE).as_tool("delegate", "Ask the clerk.")
    tools = [delegate, agents.function_tool(wait, needs_approval=True)]
    desk = sdk_agent("desk", executor() if desk_has_our_tools else None, DELEGATE, WAIT, DELEGATE, DONE, tools=tools)
    run(desk, approved(desk, run(desk)))
    assert paid == [1]


def test_the_agents_sdk_stays_in_its_exchange_after_a_middle_agents_pause(executor, paid):
    delegate = sdk_agent("clerk", executor(), ONE, DONE, ONE, DONE).as_tool("delegate", "Ask the clerk.")
    tools = [delegate, agents.function_tool(wait, needs_approval=True)]
    middle = sdk_agent("middle", None, DELEGATE, WAIT, DELEGATE, DONE, tools=tools)
    desk = sdk_agent("desk", None, DELEGATE, DONE, tools=[middle.as_tool("delegate", "Ask the manager.")])
    run(desk, approved(desk, run(desk)))
    assert paid == [1]


def test_a_sessions_message_after_a_failure_stays_in_the_exchange(executor, paid):
    desk = sdk_agent("desk", executor(), *[ONE, OUTAGE, OUTAGE, ONE, DONE] * 2)
    with closing(agents.SQLiteSession("1")) as session:
        for expected in [1], [1, 1]:
            for _ in range(2):
                with pytest.raises(Outage):
                    run(desk, session=session)
            run(desk, "Try again.", session=session)
            assert paid == expected


def test_an_input_that_is_sent_again_after_a_failure_stays_in_the_exchange(executor, paid):
    desk = sdk_agent("desk", executor(), DONE, ONE, OUTAGE, ONE, DONE, ONE, DONE)
    go = {"role": "user", "content": "Go."}
    history = run(desk, "Hello.").to_input_list()
    with pytest.raises(Outage):
        run(desk, [*history, go])
    for expected in [1], [1, 1]:
        history = run(desk, [*history, go]).to_input_list()
        assert paid == expected


# Any of them inside any other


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
