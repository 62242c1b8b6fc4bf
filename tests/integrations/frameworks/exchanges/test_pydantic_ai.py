"""Where an exchange begins and ends under pydantic-ai."""

import asyncio
import threading
from contextlib import suppress

import pydantic_ai as ai
import pytest
from pydantic_ai.capabilities import ProcessHistory

from tests.integrations.frameworks.exchanges.scripted import (
    DELEGATE,
    DONE,
    ONE,
    OUTAGE,
    THREE,
    TWO,
    WAIT,
    Outage,
    pydantic_agent,
    wait,
)
from toolrail import ToolExecutor
from toolrail.integrations.pydantic_ai import to_pydantic_ai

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


def test_runs_that_begin_from_one_history_each_start_anew(executor, paid):
    agent = pydantic_agent(executor(), DONE, *[ONE, DONE] * 3)
    opening = asyncio.run(agent.run("Hello.")).all_messages()
    for _ in range(3):
        asyncio.run(agent.run("Go.", message_history=opening))
    assert paid == [1, 1, 1]


def test_an_inner_agent_that_borrows_the_conversation_id_does_not_answer_the_user(executor, paid):
    clerk = pydantic_agent(executor(), *[ONE, DONE] * 3)

    async def delegate(ctx: ai.RunContext, input: str) -> str:
        return (await clerk.run(input, conversation_id=ctx.conversation_id)).output

    desk = pydantic_agent(executor(), DELEGATE, OUTAGE, *[DELEGATE, DONE] * 2, tools=[delegate])
    for expected in [1], [1], [1, 1]:
        with suppress(Outage):
            asyncio.run(desk.run("Go.", conversation_id="chat"))
        assert paid == expected


@pytest.mark.parametrize("is_rejected_first", [False, True])
def test_a_toolset_that_is_made_for_each_step_does_not_end_the_exchange(executor, paid, is_rejected_first):
    rejections = [DONE] * is_rejected_first
    agent, ours = pydantic_agent(None, ONE, *rejections, OUTAGE, *[ONE, DONE] * 2), executor()
    agent.toolset(lambda ctx: to_pydantic_ai(ours))

    @agent.output_validator
    def check(output):
        if rejections:
            raise ai.ModelRetry(str(rejections.pop()))
        return output

    for expected in [1], [1], [1, 1]:
        with suppress(Outage):
            asyncio.run(agent.run("Go.", conversation_id="chat"))
        assert paid == expected


def test_an_agent_that_goes_on_in_a_tool_which_has_timed_out_stays_in_the_exchange(executor, paid):
    clerk, has_answered, has_ended = pydantic_agent(executor(), ONE, DONE), threading.Event(), threading.Event()

    def delegate(input: str) -> None:
        assert has_answered.wait(60)
        asyncio.run(clerk.run(input))
        has_ended.set()

    async def chat():
        await pydantic_agent(executor(), DELEGATE, ONE, DONE, tools=[ai.Tool(delegate, timeout=0.2)]).run("Go.")
        has_answered.set()
        assert await asyncio.to_thread(has_ended.wait, 60)

    asyncio.run(chat())
    assert paid == [1]
