"""A write holds back an identical one, from any entry, until the client has been told of it."""

import asyncio

import pytest

from toolrail import Agent, Approval, ToolCall, ToolExecutor, tool
from toolrail.execution import KeylessCaller
from toolrail.execution.durability.attempt import Attempt
from toolrail.journal.interface import MAX_ALIKE
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel

DIRECT = ToolCall("1", "pay", {"order": 1})


def script(code):
    return ToolCall("1", "run_script", {"code": code})


class Desk:
    def __init__(self, journal):
        self.made = []

        @tool(effect="write")
        def pay(order: int) -> str:
            self.made.append(order)
            return f"payment {len(self.made)}"

        @tool(effect="idempotent", undo=lambda arguments, output: None)
        def set_mode(mode: str) -> None:
            self.made.append(mode)

        clerk = Agent(ScriptedModel([[DIRECT], "Paid."]), [pay]).as_tool("clerk", "Pays.")
        self.executor = ToolExecutor([pay, set_mode, clerk, run_script], journal=journal)

    async def asend(self, call, *, is_told=True, caller="ann"):
        client = KeylessCaller(self.executor, caller, None, None, None)
        delivery = await client.run(call, None, can_wait=True)
        if is_told:
            await client.told(delivery, call.id)
        assert delivery.result.error is None
        return delivery.result.content

    def send(self, call, **options):
        return asyncio.run(self.asend(call, **options))


@pytest.fixture(params=["memory", "journal"])
def desk(request, tmp_path):
    return Desk(tmp_path / "journal.db" if request.param == "journal" else None)


@pytest.mark.parametrize(
    ("lost", "again"),
    [
        (script("pay(order=1)"), script("[pay(order=n) for n in [1]]")),
        (script("pay(order=1)"), DIRECT),
        (DIRECT, script("pay(order=1)")),
        (ToolCall("1", "clerk", {"request": "Pay order 1."}), DIRECT),
    ],
)
def test_a_write_is_made_again_only_once_the_client_has_heard_of_it(desk, lost, again):
    desk.send(lost, is_told=False)
    assert "payment 1" in desk.send(script("first = pay(order=1)\nfirst"), is_told=False)
    assert ("payment 1" in desk.send(again), desk.made) == (True, [1])
    assert ("payment 2" in desk.send(again), desk.made) == (True, [1, 1])


def test_each_write_of_a_lost_script_is_held_back_until_it_has_been_told(desk):
    desk.send(script("pay(order=1)\npay(order=2)"), is_told=False)
    desk.send(DIRECT)
    desk.send(script("pay(order=2)\npay(order=3)"))
    assert desk.made == [1, 2, 3]


@pytest.mark.parametrize("other", [DIRECT, script("[pay(order=n) for n in [1]]")])
def test_of_two_calls_that_come_to_one_write_at_once_only_one_makes_it(desk, monkeypatch, other):
    desk.send(DIRECT)
    claim, arrived, both_checked = Attempt._take_claim, [], asyncio.Event()

    async def claim_together(attempt, call):
        arrived.append(call.key)
        if len(arrived) == 2:
            both_checked.set()
        await both_checked.wait()
        return await claim(attempt, call)

    async def send_both():
        return await asyncio.gather(desk.asend(script("pay(order=1)")), desk.asend(other))

    monkeypatch.setattr(Attempt, "_take_claim", claim_together)
    assert (["payment 2" in reply for reply in asyncio.run(send_both())], desk.made) == ([True, True], [1, 1])


def test_a_write_that_an_approver_edits_runs_after_any_number_like_it(tmp_path):
    paid = []

    @tool(approve=Approval(editable=["order"]))
    def pay(order: int) -> None:
        paid.append(order)

    executor = ToolExecutor([pay], journal=tmp_path / "journal.db")
    client = KeylessCaller(executor, "ann", None, None, None)
    for order in 1, 2, 3:
        asyncio.run(client.run(DIRECT, None, can_wait=True))
        executor.approve(*executor.pending(), arguments={"order": order})
        asyncio.run(client.told(asyncio.run(client.run(DIRECT, None, can_wait=True)), "1"))
    assert paid == [1, 2, 3]


def test_a_script_that_was_collected_holds_nothing_back(desk):
    desk.send(script("pay(order=1)"), is_told=False)
    desk.send(script("pay(order=1)"))
    desk.send(DIRECT)
    assert desk.made == [1, 1]


def test_a_lost_script_holds_back_neither_a_setter_nor_another_caller(desk):
    desk.send(script("set_mode(mode='on')\npay(order=1)\nset_mode(mode='off')"), is_told=False)
    desk.send(script("set_mode(mode='on')"))
    desk.send(DIRECT, caller="bob")
    assert desk.made == ["on", 1, "off", "on", 1]


@pytest.mark.parametrize("by_others", [True, False])
def test_a_lost_write_is_not_crowded_out_by_identical_calls(desk, by_others):
    desk.send(script("pay(order=1)"), is_told=False)
    if by_others:
        for number in range(MAX_ALIKE):
            desk.send(DIRECT, caller=f"customer-{number}")
    else:
        desk.send(script(f"[pay(order=1) for _ in range({MAX_ALIKE // 2})]"), is_told=False)
        desk.send(script(f"[pay(order=1) for n in range({MAX_ALIKE // 2})]"), is_told=False)
    desk.made.clear()
    assert ("payment 1" in desk.send(DIRECT), desk.made) == (True, [])
