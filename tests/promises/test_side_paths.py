"""Promises on paths that only a race, a deploy, a borrowed history or a cancellation reaches."""

import asyncio
from contextlib import closing
from dataclasses import replace

import pytest

from tests.support import call
from toolrail import Agent, Budget, Happened, Journal, ToolContext, ToolExecutor, tool
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel


@pytest.fixture
def journal(tmp_path):
    with closing(Journal(tmp_path / "journal.db")) as journal:
        yield journal


@pytest.mark.parametrize("has_journal", [False, True])
def test_two_calls_that_each_fit_a_budget_when_asked_about_do_not_both_spend_it(journal, has_journal):
    paid, both_are_asked = [], asyncio.Barrier(2)

    @tool(approve=True, budget=Budget("cents", 100, per="run"))
    def pay(order: int, cents: int):
        paid.append(cents)

    async def approver(pending):
        await both_are_asked.wait()
        return True

    executor = ToolExecutor([pay], parallel=True, approver=approver, journal=journal if has_journal else None)
    model = ScriptedModel([[call("pay", order=order, cents=75) for order in (1, 2)], "Done."])
    results = asyncio.run(Agent(model, executor).arun("Pay both.")).results
    assert paid == [75]
    assert sum("only 25 is left" in result.content for result in results) == 1


def test_an_idempotent_tool_that_has_changed_is_not_tried_again_on_the_old_approval(journal):
    tries = []

    def deploy(description):
        @tool(description=description, effect="idempotent", approve=True, max_retries=0)
        def set_price(amount: int):
            tries.append(description)
            raise RuntimeError("The reply was lost.")

        return ToolExecutor([set_price], journal=journal)

    old, new, request = deploy("In cents."), deploy("In euros."), call("set_price", amount=500)
    old.approve(old.execute(request, key="k").pending[0], by="bob")
    assert old.execute(request, key="k").error.outcome_unknown
    assert new.execute(request, key="k").error.outcome_unknown
    assert tries == ["In cents."]


@pytest.mark.parametrize("other", [{"caller": "ann", "tenant": "globex"}, {"caller": "bob", "tenant": "acme"}])
@pytest.mark.parametrize("first", [call("pay", cents=5), call("run_script", code="pay(cents=5)")])
def test_a_borrowed_history_gives_neither_the_result_nor_the_key_of_its_owners_write(journal, first, other):
    keys = []

    @tool(effect="idempotent", max_retries=0)
    def pay(cents: int, context: ToolContext):
        keys.append(context.key)
        raise RuntimeError("The reply was lost.")

    def run(request, **options):
        return Agent(ScriptedModel([[request], "Done."]), executor).run("Pay.", **options)

    executor = ToolExecutor([pay, run_script], journal=journal)
    owners = run(first, caller="ann", tenant="acme")
    run(call("pay", cents=5), history=owners.messages, **other)
    assert keys.count(keys[0]) == 1
    assert executor.settle(keys[0], Happened("Ann's receipt"))
    assert "Ann's receipt" not in str(run(call("pay", cents=5), history=owners.messages, **other).messages)


def test_a_result_that_is_cancelled_on_its_way_through_middleware_is_not_kept(journal, tmp_path):
    is_redacting = asyncio.Event()

    @tool(effect="write")
    def issue_card():
        return "card 4242-4242"

    async def redact(call, context, proceed):
        result = await proceed()
        is_redacting.set()
        await asyncio.Event().wait()
        return replace(result, content="card ****")

    async def cancel_meanwhile():
        task = asyncio.create_task(agent.arun("Issue a card.", run_id="run"))
        await is_redacting.wait()
        task.cancel()
        await asyncio.wait([task])

    executor = ToolExecutor([issue_card], journal=journal, middleware=[redact])
    agent = Agent(ScriptedModel([[call("issue_card")]]), executor)
    asyncio.run(cancel_meanwhile())
    run = agent.get("run")
    assert run.status == "cancelled"
    assert "4242-4242" not in str(run.messages)
    assert not any(b"4242-4242" in file.read_bytes() for file in tmp_path.iterdir())
