"""Whether a record is of a given call, and what that call is given from it."""

from dataclasses import replace
from decimal import Decimal
from typing import Annotated

import pytest
from pydantic import AfterValidator

from tests.support import call
from toolrail import Later, ToolCall, ToolExecutor, tool
from toolrail.execution.durability.outbox import Report
from toolrail.scripts import run_script


def pay(amount: Decimal):
    return amount


def setting(amount):
    """Make a middleware that sets the amount."""
    return lambda call, context, proceed: proceed(replace(call, arguments={"amount": amount}))


@pytest.mark.parametrize(
    "other", [call("tip", amount=5), ToolCall("1", "pay", '{"amount": 5')], ids=["tool", "cut off"]
)
def test_a_key_does_not_answer_for_another_tool_or_for_arguments_that_cannot_be_read(journal, other):
    executor = ToolExecutor({"pay": pay, "tip": pay}, journal=journal)
    executor.execute(call("pay", amount=5), key="k")
    assert "different call" in executor.execute(other, key="k").content


def test_an_erased_key_still_answers_for_a_call_that_can_no_longer_be_validated(journal):
    ToolExecutor([pay], journal=journal).execute(call("pay", amount=5), key="k", caller="ann")
    journal.erase(caller="ann", by="bob")
    assert ToolExecutor([], journal=journal).execute(call("pay", amount=5), key="k", caller="ann").error is None


def test_a_stored_result_has_its_arguments_in_their_declared_types(journal):
    executor = ToolExecutor([pay], journal=journal)
    first, again = (executor.execute(call("pay", amount="0.1"), key="k") for _ in range(2))
    assert first.arguments == again.arguments == {"amount": Decimal("0.1")}


def test_a_call_in_doubt_is_shown_with_the_arguments_that_it_ran_with(journal, clock, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Report, "_store", lambda report: None)  # Its claim stays, as if its process had died.
        ToolExecutor([pay], journal=journal).execute(call("pay", amount=5), key="k")
    clock.now += 1000
    deployed = ToolExecutor([pay], journal=journal, middleware=[setting(7)])
    assert deployed.execute(call("pay", amount=5), key="k").pending[0].arguments == {"amount": 5}


def test_an_approval_of_arguments_that_are_no_longer_valid_covers_no_others(done, journal):
    def check(amount):
        assert amount in offered
        return amount

    @tool(approve=True)
    def pay(amount: Annotated[int, AfterValidator(check)]):
        done.append(amount)

    offered, before = {5, 7}, ToolExecutor([pay], journal=journal, middleware=[setting(7)])
    before.approve(*before.execute(call("pay", amount=5), key="k").pending)
    offered.remove(7)
    (pending,) = ToolExecutor([pay], journal=journal).execute(call("pay", amount=5), key="k").pending
    assert ("no longer those that were shown" in pending.note, done) == (True, [])


@pytest.mark.parametrize("is_from_outside", [False, True])
def test_a_script_that_resumes_gets_a_writes_result_in_its_own_type(journal, is_from_outside):
    def pay():
        return Later() if is_from_outside else Decimal("0.1")

    executor = ToolExecutor([pay, tool("ask", approve=True)(lambda: 1), run_script], journal=journal)
    script = call("run_script", code="paid = pay()\nask()\nstr(paid * 2)")
    result = executor.execute(script, key="k")
    while result.pending:
        pending = result.pending[0]
        executor.answer(pending, Decimal("0.1")) if pending.name == "pay" else executor.approve(pending)
        result = executor.execute(script, key="k")
    assert result.output == "0.2"
