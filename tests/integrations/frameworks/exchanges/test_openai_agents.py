"""Where an exchange begins and ends under the Agents SDK."""

import asyncio
from contextlib import closing

import agents
import pytest

from tests.integrations.frameworks.exchanges.scripted import (
    DELEGATE,
    DONE,
    ONE,
    OUTAGE,
    THREE,
    TWO,
    WAIT,
    Outage,
    sdk_agent,
    wait,
)
from toolrail import Approval, ToolExecutor, tool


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


@pytest.mark.parametrize("is_streamed", [False, True])
@pytest.mark.parametrize("option", ["conversation_id", "previous_response_id"])
def test_a_message_after_a_failure_stays_in_the_exchange_if_the_provider_has_the_history(
    executor, paid, option, is_streamed
):
    desk = sdk_agent("desk", executor(), ONE, OUTAGE, ONE, DONE, ONE, DONE)

    async def answer(name):
        if not is_streamed:
            return await agents.Runner.run(desk, "Go.", **{option: name})
        return [event async for event in agents.Runner.run_streamed(desk, "Go.", **{option: name}).stream_events()]

    async def chat():
        with pytest.raises(Outage):
            await answer("first")
        await answer("first")
        assert paid == [1]
        await answer("first" if option == "conversation_id" else "second")

    asyncio.run(chat())
    assert paid == [1, 1]


def test_text_that_announces_a_call_is_no_answer(executor, paid):
    history = run(sdk_agent("desk", executor(), ONE, WAIT, DONE, tools=[agents.function_tool(wait)])).to_input_list()
    announcement = {"role": "assistant", "content": "Now I will wait."}
    failed = [*history[:3], announcement, *history[3:5]]
    run(sdk_agent("desk", executor(), ONE, DONE), [*failed, {"role": "user", "content": "Try again."}])
    assert paid == [1]


class LateSession(agents.SQLiteSession):
    """Like `OpenAIConversationsSession`, it has no id until it has been used."""

    is_used = False

    def __getattribute__(self, name):
        if name == "session_id" and not self.is_used:
            raise ValueError("Session ID not yet available.")
        return super().__getattribute__(name)

    async def get_items(self, limit=None):
        self.is_used = True
        return await super().get_items(limit)


@pytest.mark.parametrize("kind", [agents.SQLiteSession, LateSession])
def test_a_write_of_unknown_outcome_is_held_back_in_a_sessions_next_message(paid, kind):
    @tool(effect="write")
    def refund(order: int) -> str:
        paid.append(order)
        raise ConnectionError

    desk = sdk_agent("desk", ToolExecutor([refund]), *[ONE, DONE] * 2)
    with closing(kind("1")) as session:
        for _ in range(2):
            run(desk, session=session)
    assert paid == [1]


@pytest.mark.parametrize("is_at_the_provider", [False, True])
def test_conversations_that_begin_from_one_history_each_start_anew(executor, paid, is_at_the_provider):
    desk = sdk_agent("desk", executor(), DONE, *[ONE, DONE] * 3)
    opening = [*run(desk, "Hello.").to_input_list(), {"role": "user", "content": "Go."}]
    for _ in range(3):
        run(desk, **({"previous_response_id": "hello"} if is_at_the_provider else {"given": opening}))
    assert paid == [1, 1, 1]


def test_a_resumption_that_does_not_name_its_conversation_id_still_answers_it(executor, paid):
    tools = [agents.function_tool(wait, needs_approval=True)]
    desk = sdk_agent("desk", executor(), ONE, WAIT, DONE, ONE, DONE, tools=tools)
    run(desk, approved(desk, run(desk, conversation_id="chat")))
    run(desk, conversation_id="chat")
    assert paid == [1, 1]


def test_a_resumption_that_is_not_given_its_session_still_answers_it(executor, paid):
    asking = [each.replace(approve=Approval(when=lambda given: given["order"] == 2)) for each in executor()]
    desk = sdk_agent("desk", ToolExecutor(asking, journal=executor().journal), ONE, TWO, DONE, THREE, DONE)
    with closing(agents.SQLiteSession("1")) as session:
        paused = run(desk, session=session)
        answered = run(desk, approved(desk, paused))
        asyncio.run(session.clear_session())
        asyncio.run(session.add_items(answered.to_input_list()))
        run(desk, session=session)
    assert paid == [1, 2, 3]


def test_an_inner_agents_answer_is_not_its_sessions(executor, paid):
    delegate = sdk_agent("clerk", executor(), *[ONE, DONE] * 2).as_tool("delegate", "Ask the clerk.")
    desk = sdk_agent("desk", None, DELEGATE, OUTAGE, DELEGATE, DONE, tools=[delegate])
    with pytest.raises(Outage):
        run(desk, conversation_id="chat")
    run(desk, conversation_id="chat")
    assert paid == [1]
