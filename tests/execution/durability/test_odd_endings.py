"""However a tool or a run ends, there is a result, and nobody hangs."""

import asyncio
import os
import signal
import threading
from datetime import timedelta
from enum import StrEnum
from typing import Annotated

import pytest
from pydantic import AfterValidator, BaseModel, Field

from tests.support import assert_valid_history, call, chat_response
from toolrail import Agent, ToolCall, ToolError, ToolExecutor, aprocess_response, tool
from toolrail.testing import ScriptedModel

Currency = Annotated[str, AfterValidator(lambda code: {"eur": "EUR"}[code])]


def exhausted(*_):
    return next(iter(()))


def test_stop_iteration_is_a_failure_like_any_other():
    find = tool(lambda: exhausted(), name="find", run_in="inline")
    *_, ended = Agent(ScriptedModel([[call("find")], "done"]), [find]).stream("go")
    assert ended.run.results[0].error.type == "execution"
    executor = ToolExecutor({"f": lambda: 1}, middleware=[exhausted])
    assert asyncio.run(executor.aexecute(call("f"))).error.type == "execution"


def test_an_async_tool_that_blocks_does_not_starve_other_sync_callers():
    release = threading.Event()

    @tool(effect="read", timeout=0.1, max_retries=0)
    async def stuck():
        release.wait()

    async def quick():
        return "hello"

    executor = ToolExecutor([stuck, quick])
    try:
        assert executor.execute(call("stuck")).error.type == "timeout"
        assert executor.execute(call("quick")).content == "hello"
    finally:
        release.set()


def test_a_cancellation_inside_a_tool_is_not_the_callers():
    async def wait():
        task = asyncio.ensure_future(asyncio.sleep(1))
        task.cancel()
        await task

    (result,) = asyncio.run(aprocess_response(chat_response(("wait", "{}")), [wait]))
    assert result.error.outcome_unknown


def test_ctrl_c_in_a_stream_carries_the_run():
    async def pay():
        os.kill(os.getpid(), signal.SIGINT)
        await asyncio.sleep(30)

    with pytest.raises(KeyboardInterrupt) as caught:
        list(Agent(ScriptedModel([[call("pay")]]), [pay]).stream("go"))
    assert caught.value.run.results[0].error.outcome_unknown
    assert_valid_history(caught.value.run.messages)


def test_half_a_character_does_not_end_a_conversation():
    agent = Agent(ScriptedModel(["a\ud83d", "b"]))
    assert agent.run("again", history=agent.run("caf\udce9").messages).output == "b"


def test_a_validator_that_crashes_is_told_to_the_model():
    class Price(BaseModel):
        currency: Currency

    @tool(approve=True)
    def refund(currency: Currency): ...

    turns = [[call("final_answer", currency="xxx")], [call("refund", currency="eur"), call("refund", currency="xxx")]]
    run = Agent(ScriptedModel(turns), [refund], output_type=Price).run("go")
    assert "KeyError" in run.results[0].content
    assert len(run.pending) == 1


def test_a_person_is_shown_what_middleware_made_of_each_call():
    paid = []
    refund = tool(lambda cents=0: paid.append(cents), name="refund", approve=True)

    def cap(call, context, proceed):
        return proceed(ToolCall(call.id, call.name, {"cents": 100}))

    turns = [[call("refund", cents=500), call("refund", cents=600)], "done"]
    agent = Agent(ScriptedModel(turns), ToolExecutor([refund], middleware=[cap]))
    run = agent.run("go")
    while run.pending:
        assert [pending.arguments for pending in run.pending] == [{"cents": 100}]
        run = agent.resume(run, approve=[run.pending[0].key])
    assert paid == [100, 100]


@pytest.mark.parametrize(("given", "seconds"), [("30", 30), (timedelta(hours=1), 3600), ("soon", None), (-1, None)])
def test_retry_after_takes_what_a_header_gives(given, seconds):
    def busy():
        raise ToolError("Slow down.", recoverable=True, retry_after=given)

    result = ToolExecutor([busy], max_retries=0).execute(call("busy"))
    assert (result.error.retry_after, result.error.outcome_unknown) == (seconds, False)
    assert (f"in {seconds} seconds" in result.content) == bool(seconds)


class Card(BaseModel):
    number: str = Field(alias="cardNumber")


@pytest.mark.parametrize(
    ("output", "content"),
    [
        ({"a": 1}.values(), "[1]"),
        ({"a": 1}.keys(), '["a"]'),
        (StrEnum("S", ["on"]).on, "on"),
        (Card(cardNumber="4"), '{"cardNumber":"4"}'),
    ],
)
def test_outputs_reach_the_model_as_their_values(output, content):
    assert ToolExecutor({"f": lambda: output}).execute(call("f")).content == content
