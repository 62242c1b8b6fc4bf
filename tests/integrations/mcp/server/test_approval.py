"""A client that takes forms is asked for approval in place."""

import asyncio
from dataclasses import replace

import mcp_types as types
import pytest
from mcp import Client

from toolrail import Approval, Journal, ToolExecutor, tool
from toolrail.execution import KeylessCaller
from toolrail.integrations.mcp.server import Access, create_server

YES = types.ElicitResult(action="accept", content={"approve": True})
ALWAYS = types.ElicitResult(action="accept", content={"approve": True, "standing": True})
ANN = Access("ann", may_approve=lambda tool: True)


class Desk:
    def __init__(self, mode, journal, approve=True):
        self.mode, self.paid, self.asked = mode, [], []

        @tool(approve=approve, describe=lambda arguments: f"Pay {arguments['to']}")
        def pay(to: str) -> str:
            self.paid.append(to)
            return "paid"

        self.executor = ToolExecutor([pay], journal=journal)

    def call(self, answer, access=ANN, to="bob", **options):
        async def ask(context, request):
            self.asked.append(request.message)
            return answer

        async def converse():
            server = create_server(self.executor, access=access)
            async with Client(server, mode=self.mode, elicitation_callback=ask if answer else None) as client:
                return await client.call_tool("pay", {"to": to}, **options)

        return asyncio.run(converse())


@pytest.fixture(params=["legacy", "auto"])
def mode(request):
    return request.param


@pytest.fixture
def desk(mode, tmp_path):
    return Desk(mode, tmp_path / "journal.db")


def test_each_yes_pays_once_and_the_audit_says_whose_it_was(desk):
    assert [[block.text for block in desk.call(YES, to="b\u200bob").content] for _ in range(2)] == [["paid"]] * 2
    question = 'Approve pay?\nPay b\\u200bob\n{"to":"b\\u200bob"}'
    again = f"{question}\nThis is a repeat: an identical call has succeeded in the last day."
    assert (len(desk.paid), desk.asked) == (2, [question, again])
    assert [event.by for event in desk.executor.journal.events() if event.type == "approved"] == ["ann"] * 2


@pytest.mark.parametrize(
    ("action", "content", "waits"),
    [
        ("decline", None, False),
        ("accept", {"approve": False}, False),
        ("accept", {"approve": "yes"}, True),
        ("accept", {}, True),
        ("cancel", {"approve": True}, True),
    ],
)
def test_nothing_but_a_clear_yes_pays(desk, action, content, waits):
    reply = desk.call(types.ElicitResult(action=action, content=content))
    assert (reply.is_error, desk.paid, len(desk.asked), len(desk.executor.pending())) == (True, [], 1, waits)


@pytest.mark.parametrize(
    ("approve", "access"), [(True, Access("ann")), (Approval(not_caller=True), ANN), (Approval(people=2), ANN)]
)
def test_a_caller_whose_word_is_not_enough_is_not_asked_and_not_heard(mode, tmp_path, approve, access):
    desk = Desk(mode, tmp_path / "journal.db", approve)
    (key,) = desk.call(YES, access).meta["toolrail/pending"]
    assert desk.call(YES, access, input_responses={key: YES}).is_error
    assert (desk.asked, desk.paid, list(desk.executor.pending()[0].approved_by)) == ([], [], [])


def test_an_answer_counts_only_for_the_callers_own_call(desk):
    (key,) = desk.call(None, Access("eve")).meta["toolrail/pending"]
    desk.call(None, input_responses={key: YES})
    assert (desk.call(None, Access("eve")).is_error, desk.paid) == (True, [])


def test_it_needs_no_journal(mode):
    desk = Desk(mode, None)
    assert (desk.call(YES).structured_content, desk.paid) == ({"result": "paid"}, ["bob"])


def test_a_standing_approval_makes_three_writes_one_question_for_an_hour(mode, tmp_path):
    now = [1000.0]
    desk = Desk(mode, Journal(tmp_path / "journal.db", clock=lambda: now[0]), Approval(standing=True))
    for to in "abc":
        desk.call(ALWAYS, to=to)
    assert (desk.paid, len(desk.asked)) == (["a", "b", "c"], 1)
    desk.call(None, Access("bob"), to="d")
    now[0] += 3601
    desk.call(None, to="e")
    assert desk.paid == ["a", "b", "c"]


def test_a_standing_approval_covers_neither_a_repeat_nor_another_client(mode, tmp_path):
    desk = Desk(mode, tmp_path / "journal.db", Approval(standing=True))
    one, other = replace(ANN, client="one"), replace(ANN, client="other")
    desk.call(ALWAYS, one, to="a")
    for access, to in (one, "a"), (other, "b"), (ANN, "c"), (one, "d"):
        desk.call(None, access, to=to)
    assert desk.paid == ["a", "d"]


@pytest.mark.parametrize("second_answer", [YES, ALWAYS, types.ElicitResult(action="decline")])
def test_a_form_that_is_answered_after_its_call_has_ended_gets_that_calls_result(tmp_path, second_answer):
    desk = Desk("auto", tmp_path / "journal.db", Approval(standing=True))

    async def converse():
        is_open, may_answer = asyncio.Event(), asyncio.Event()

        async def answer_late(context, request):
            desk.asked.append(request.message)
            is_open.set()
            await may_answer.wait()
            return second_answer

        async with Client(create_server(desk.executor, access=ANN), elicitation_callback=answer_late) as client:
            late = asyncio.create_task(client.call_tool("pay", {"to": "bob"}))
            await is_open.wait()
            await asyncio.to_thread(desk.call, YES)
            await asyncio.to_thread(desk.call, None)  # This one is new, and waits under another key.
            may_answer.set()
            return await late

    reply = asyncio.run(converse())
    assert (reply.structured_content, desk.paid, len(desk.asked)) == ({"result": "paid"}, ["bob"], 2)


def test_identical_calls_share_the_form_that_is_open(tmp_path, monkeypatch):
    desk = Desk("legacy", tmp_path / "journal.db")
    run, deliveries = KeylessCaller.run, []

    async def converse():
        both_wait = asyncio.Event()

        async def counted(*arguments, **options):
            deliveries.append(await run(*arguments, **options))
            if len(deliveries) == 2:
                both_wait.set()
            return deliveries[-1]

        async def answer(context, request):
            desk.asked.append(request.message)
            await both_wait.wait()
            return YES

        monkeypatch.setattr(KeylessCaller, "run", counted)
        server = create_server(desk.executor, access=ANN)
        async with Client(server, mode="legacy", elicitation_callback=answer) as client:
            return await asyncio.gather(*(client.call_tool("pay", {"to": "bob"}) for _ in range(2)))

    replies = [reply.structured_content for reply in asyncio.run(converse())]
    assert (replies, desk.paid, len(desk.asked)) == ([{"result": "paid"}] * 2, ["bob"], 1)


def test_the_state_that_a_client_sends_back_opens_no_other_call(tmp_path):
    desk = Desk("auto", tmp_path / "journal.db")
    (key,) = desk.call(None).meta["toolrail/pending"]
    desk.executor.approve(key)
    for access, to, state in (Access("eve"), "bob", key), (ANN, "eve", key), (ANN, "eve", "nonsense"):
        assert desk.call(None, access, to=to, request_state=state).is_error
    assert desk.paid == []
