"""An answer is applied, repeats what stands, or is in conflict with it."""

from decimal import Decimal

import pytest

from toolrail import Approval, Happened, Later, NotHappened, ToolCall, ToolError, ToolExecutor, tool


@tool(approve=Approval(editable=["cents"]))
def refund(cents: int = 5):
    return "refunded"


@tool
def lose():
    raise ConnectionError


@tool
def quote() -> Decimal | Later:
    return Later()


ANSWERS = {
    "refund": [
        lambda executor, key: executor.deny(key, by="bob"),
        lambda executor, key: executor.approve(key, by="bob"),
        lambda executor, key: executor.approve(key, by="bob", arguments={"cents": 1}),
        lambda executor, key: executor.approve(key, by="bob", arguments={"cents": 2}),
    ],
    "lose": [
        lambda executor, key: executor.settle(key, Happened({"id": 1})),
        lambda executor, key: executor.settle(key, Happened({"id": 2})),
        lambda executor, key: executor.settle(key, NotHappened()),
        lambda executor, key: executor.settle(key, NotHappened(run=False)),
    ],
    "quote": [
        lambda executor, key: executor.answer(key, 12.5),
        lambda executor, key: executor.answer(key, 12.6),
        lambda executor, key: executor.answer(key, ToolError("Closed.")),
        lambda executor, key: executor.answer(key, ToolError("Gone.")),
    ],
}


@pytest.mark.parametrize("first", range(4))
@pytest.mark.parametrize("name", ANSWERS)
def test_only_the_same_answer_is_a_repeat(tmp_path, name, first):
    executor = ToolExecutor([refund, lose, quote], journal=tmp_path / "journal.db")
    executor.execute(ToolCall("1", name, {}), key="k")
    (pending,) = executor.pending()
    decision = ANSWERS[name][first](executor, pending)
    assert (decision.applied, decision.repeated, decision.in_conflict) == (True, False, False)

    # A denial would take back an approval, so it is not among the later answers.
    later = range(1 if name == "refund" and first else 0, 4)
    for second in later:
        decision = ANSWERS[name][second](executor, pending)
        assert (decision.applied, decision.repeated, decision.in_conflict) == (False, second == first, second != first)
