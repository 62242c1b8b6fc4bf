"""Whatever is put round a tool, its policy holds."""

import asyncio
from dataclasses import dataclass, replace
from functools import partial, wraps
from uuid import UUID, uuid4

import pytest
from pydantic import Field

from tests.support import call
from toolrail import Agent, DefinitionError, Injected, Tool, ToolContext, ToolError, ToolExecutor, UsageError, tool
from toolrail.testing import ScriptedModel

CENTS = {"type": "object", "properties": {"cents": {"type": "integer"}}}


def logged(function):
    @wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


def test_a_new_schema_keeps_the_approval():
    @tool(approve=True)
    def refund(cents: int, account: str):
        raise AssertionError

    reshaped = Tool.from_schema("refund", "", CENTS, partial(refund, account="a"))
    assert ToolExecutor([reshaped]).execute(call("refund", cents=5)).error.type == "permission"


def test_a_function_behind_a_schema_gets_its_dependencies():
    def refund(cents, user: Injected[str], context: ToolContext):
        return [cents, user, context.caller]

    executor = ToolExecutor([Tool.from_schema("refund", "", CENTS, refund)], deps={"user": "ann"})
    assert executor.execute(call("refund", cents=5), caller="shop").output == [5, "ann", "shop"]


def test_a_decorated_method_has_a_cache_for_each_instance():
    @dataclass
    class Account:
        owner: str

        @logged
        @tool(effect="read", cache=60)
        def statement(self):
            return self.owner

    accounts = [Account("ann"), Account("bob")]
    assert [ToolExecutor([each.statement]).execute(call("statement")).output for each in accounts] == ["ann", "bob"]


def test_limits_hold_on_an_instance_with_slots():
    @dataclass(slots=True)
    class Phone:
        @tool(rate_limit="1/hour")
        def text(self):
            return "sent"

    phone = Phone()
    results = [ToolExecutor([phone.text]).execute(call("text")) for _ in range(2)]
    assert [result.error and result.error.type for result in results] == [None, "rate_limit"]


def retry(call, context, proceed):
    try:
        return proceed()
    except ConnectionError:
        return proceed()


async def hedge(call, context, proceed):
    return (await asyncio.gather(proceed(), proceed()))[0]


@pytest.mark.parametrize("how", ["retry", "hedge", "impatient"])
def test_no_middleware_repeats_a_write(how):
    paid, audited, has_paid = [], [], asyncio.Event()

    async def impatient(call, context, proceed):
        first = asyncio.ensure_future(proceed())
        await has_paid.wait()
        first.cancel()
        await asyncio.wait([first])
        return await proceed()

    outer = {"retry": retry, "hedge": hedge, "impatient": impatient}[how]

    async def pay():
        paid.append(1)
        has_paid.set()
        await asyncio.sleep(60 if outer is impatient else 0)

    async def audit(call, context, proceed):
        result = await proceed()
        audited.append(1)
        if outer is retry and len(audited) == 1:
            raise ConnectionError
        return result

    ToolExecutor([pay], middleware=[outer, audit]).execute(call("pay"))
    assert paid == [1]


def test_an_inner_agents_write_in_flight_holds_back_the_outer_batch(hang):
    inner = Agent(ScriptedModel([[call("pay")], "done"]), {"pay": hang})
    executor = ToolExecutor({"clerk": inner.as_tool("clerk", "Ask."), "close": lambda: "closed"})
    results = executor.execute_all([call("clerk", request="go"), call("close")])
    assert results[1].error.type == "cancelled"


def test_an_agent_as_a_tool_refuses_what_it_cannot_honour():
    def query(db: Injected[object]): ...

    clerk = Agent(ScriptedModel([]), [query]).as_tool("clerk", "Ask.")
    with pytest.raises(DefinitionError, match="rate_limit"):
        clerk.replace(rate_limit="1/hour")
    with pytest.raises(UsageError, match="'db'"):
        Agent(ScriptedModel([]), [clerk]).run("go")


def test_an_approval_does_not_cover_a_second_try_with_other_arguments():
    @tool(approve=True, max_retries=0)
    def pay(cents: int):
        assert cents == 5
        raise ToolError("Frozen.", recoverable=True)

    def fall_back(call, context, proceed):
        proceed()
        return proceed(replace(call, arguments={"cents": 999}))

    executor = ToolExecutor([pay], middleware=[fall_back], approver=lambda pending: pending.arguments["cents"] < 100)
    assert executor.execute(call("pay", cents=5)).error.type == "permission"


def test_each_proceed_starts_from_the_arguments_that_were_shown():
    def twice(call, context, proceed):
        proceed(replace(call, arguments={"text": "changed"}))
        return proceed()

    echo = tool(lambda text="": text, name="echo", effect="read")
    assert ToolExecutor([echo], middleware=[twice]).execute(call("echo", text="sent")).content == "sent"


@pytest.mark.parametrize("journal", [None, "journal.db"])
def test_a_refusal_after_the_write_does_not_invite_a_repeat(tmp_path, journal):
    sent = []

    def guard(call, context, proceed):
        proceed()
        raise ToolError("Blocked.", type="permission")

    tools = {"send": lambda: sent.append(1)}
    executor = ToolExecutor(tools, journal=journal and tmp_path / journal, middleware=[guard])
    run = Agent(ScriptedModel([[call("send")], [call("send")], "done"]), executor).run("go")
    assert [(result.error.type, result.error.outcome_unknown) for result in run.results] == [("permission", True)] * 2
    assert sent == [1]


def test_a_made_up_default_does_not_hide_a_repeat():
    started = []

    def wire(cents: int, currency: str = "EUR", reference: UUID = Field(default_factory=uuid4)):  # noqa: B008
        started.append(cents)
        raise ConnectionError

    calls = [call("wire", cents=5), call("wire", cents=5, currency="EUR"), call("wire", cents=6)]
    ToolExecutor([wire]).execute_all(calls)
    assert started == [5, 6]
