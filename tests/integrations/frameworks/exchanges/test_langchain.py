"""Where an exchange begins and ends under LangChain and LangGraph."""

import asyncio
import copy
import itertools
from contextlib import closing, suppress

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware, SummarizationMiddleware, before_model
from langchain_core import tools as lc
from langchain_core.messages import HumanMessage, RemoveMessage, SystemMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command, RetryPolicy, interrupt

from tests.integrations.frameworks.exchanges.scripted import (
    DELEGATE,
    DONE,
    GO,
    IDS,
    ONE,
    OUTAGE,
    THREAD,
    THREE,
    TWO,
    WAIT,
    Outage,
    Scripted,
    graph,
    played,
    wait,
)
from toolrail import Journal, JournalError, Later, ToolExecutor, tool
from toolrail.integrations.langchain import to_langchain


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
def test_a_langchain_exchange_outlasts_any_number_of_failures(executor, paid, durability):
    options = {"middleware": [COMPACTIONS["nothing but a summary"]()], "checkpointer": InMemorySaver()}
    agent = graph(to_langchain(executor()), DONE, ONE, *[OUTAGE] * 22, ONE, DONE, ONE, DONE, **options)
    for _ in range(24):
        with suppress(Outage):
            agent.invoke(GO, THREAD, durability=durability)
    assert paid == [1]
    agent.invoke(GO, THREAD, durability=durability)
    assert paid == [1, 1]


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
