"""One review for a whole script."""

import asyncio
from decimal import Decimal

import pytest
from pydantic import SecretStr

from tests.scripts.shop import REFUND_ALL, Shop, script
from tests.support import eventually
from toolrail import Agent, Approval, Journal, ToolExecutor, UsageError, tool
from toolrail.execution.review.plans import plan_of
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel

REFUNDS = [("refund", 1, 100), ("refund", 2, 200), ("refund", 3, 300)]


def payer(paid, **approval):
    @tool(approve=Approval(**approval))
    def pay(cents: int) -> None:
        paid.append(cents)

    return pay


def test_every_call_is_asked_about_at_once_and_runs_once_approved(shop, journal):
    agent = shop.agent(REFUND_ALL, journal=journal)
    run = agent.run("go")
    assert (run.status, shop.did) == ("paused", [])
    assert str(run.plan) == "3 x refund, 600 cents in all; none can be undone"
    assert [call.arguments["order_id"] for call in run.pending] == [1, 2, 3]
    assert (run.plan.pending, run.plan.code, run.plan.more_may_follow) == (run.pending, REFUND_ALL, False)
    assert agent.get(run.id).plan == run.plan
    run = agent.resume(run.id, approve=run.pending, by="bob")
    assert (run.results[0].output, run.plan, shop.did, shop.reads) == (3, None, REFUNDS, ["late_orders"] * 2)


def test_the_audit_has_each_call_and_who_approved_it(shop, journal_url):
    agent = shop.agent(REFUND_ALL, journal=journal_url)

    async def main():
        run = await agent.arun("go", caller="ann")
        return await agent.aresume(run.id, approve=run.pending, by="bob")

    assert asyncio.run(main()).output == "Done."
    events = [(event.name, event.type, event.by) for event in agent.executor.journal.events()]
    assert events == [
        ("run_script", "started", "ann"),
        ("late_orders", "read", "ann"),
        *[("refund", "requested", "ann")] * 3,
        *[("refund", "approved", "bob")] * 3,
        ("late_orders", "read", "ann"),
        *[("refund", "started", "ann"), ("refund", "succeeded", "ann")] * 3,
        ("run_script", "succeeded", "ann"),
    ]


def test_some_can_be_denied_and_some_left_for_later(shop, journal):
    agent = shop.agent(REFUND_ALL, journal=journal)
    first, second, third = (run := agent.run("go")).pending
    run = agent.resume(run.id, approve=[first], deny={third.key: "It came on time"})
    assert (run.pending, run.plan.made, shop.did) == ([second], 1, REFUNDS[:1])
    output = agent.resume(run.id, approve=[second]).results[0].output
    assert (output["result"], output["notes"]) == (2, ["Calls that were not approved: 1 x refund."])
    assert "It came on time" in output["printed"]
    assert shop.did == REFUNDS[:2]


def test_a_denial_that_is_not_caught_ends_the_script_and_withdraws_the_rest(shop, journal):
    agent = shop.agent("for n in 1, 2, 3: refund(order_id=n, cents=1)", journal=journal)
    first, second, _ = (run := agent.run("go")).pending
    run = agent.resume(run.id, approve=[second], deny=[first])
    assert "A person denied" in run.results[0].content
    assert (shop.did, agent.executor.pending()) == ([], [])


@pytest.mark.parametrize("answer", ["approve", "deny"])
def test_a_denial_that_is_caught_holds_back_the_later_writes_that_nobody_approved(shop, journal, answer):
    code = "for n in 1, 2, 3:\n try: refund(order_id=n, cents=1)\n except Exception: pass\n"
    agent = shop.agent(code + " try: mail(text=f'Paid {n}')\n except Exception: pass", journal=journal)
    first, second, third = (run := agent.run("go")).pending
    run = agent.resume(run.id, approve=[first, third], deny=[second])
    assert shop.did == [("refund", 1, 1), ("mail", "Paid 1")]
    assert [(call.name, "was denied" in call.note) for call in run.pending] == [("mail", True)] * 2
    assert agent.resume(run.id, **{answer: run.pending}).status == "completed"
    mails = [("mail", "Paid 2")], [("mail", "Paid 3")]
    assert shop.did[2:] == ([*mails[0], ("refund", 3, 1), *mails[1]] if answer == "approve" else [("refund", 3, 1)])


def test_a_denial_holds_back_the_writes_of_a_corrected_script_too(shop, journal):
    caught = "try: refund(order_id=1, cents=1)\nexcept Exception: pass\nmail(text='Paid')"
    agent = shop.agent("refund(order_id=1, cents=1)", caught, journal=journal)
    run = agent.run("go")
    run = agent.resume(run.id, deny=run.pending)
    assert ([call.name for call in run.pending], shop.did) == (["mail"], [])


def test_an_approver_is_asked_about_a_write_after_its_denial(shop):
    asked = []
    shop.run("try: refund(order_id=1, cents=1)\nexcept Exception: mail(text='a')", approver=asked.append)
    assert ([call.name for call in asked], shop.did) == (["refund", "mail"], [])


def test_approvals_find_their_calls_though_others_come_between(shop, journal):
    code = "for n in 1, 2, 3:\n if price(order_id=n) > 5000: mail(text='dear')\n refund(order_id=n, cents=100 * n)"
    agent = shop.agent(code, journal=journal)
    run = agent.run("go")
    shop.prices[2] = 9000  # The rehearsal read the old price, which is not replayed.
    assert agent.resume(run.id, approve=run.pending).status == "completed"
    assert shop.did == [REFUNDS[0], ("mail", "dear"), *REFUNDS[1:]]
    assert shop.reads == [1, 2, 3] * 2


def test_a_call_that_differs_from_the_rehearsed_one_asks_again(shop, tmp_path):
    agent = shop.agent("for n in 1, 2, 3: refund(order_id=n, cents=price(order_id=n) // 10)", journal=tmp_path / "j")
    run = agent.run("go")
    shop.prices[2] = 9000
    run = agent.resume(run.id, approve=run.pending)
    assert ([call.arguments for call in run.pending], shop.did) == ([{"order_id": 2, "cents": 900}], REFUNDS[:1])
    assert agent.resume(run.id, approve=run.pending).status == "completed"
    assert shop.did == [REFUNDS[0], ("refund", 2, 900), REFUNDS[2]]
    assert [each.arguments["cents"] for each in agent.executor.journal.events() if each.type == "withdrawn"] == [200]


def test_a_request_that_a_later_rehearsal_does_not_reach_is_withdrawn_and_can_be_made_again(shop, journal):
    agent = shop.agent("for n in 1, 2, 3: refund(order_id=n, cents=price(order_id=n) // 10)", journal=journal)
    old = (run := agent.run("go")).pending
    shop.prices |= {2: 20, 3: 30}
    run = agent.resume(run.id, approve=old[:1])
    assert [call.arguments["cents"] for call in agent.executor.pending()] == [2, 3]
    assert not agent.executor.approve(old[2]).applied
    shop.prices[3] = 3000
    run = agent.resume(run.id, approve=run.pending[:1])
    assert [(call.call_key, call.key == old[2].key) for call in run.pending] == [(old[2].call_key, False)]


@pytest.mark.parametrize(
    "use",
    [
        "if r['cents']: pass",
        "if r is not None: pass",
        "x = r and 1",
        "x = [1 for _ in [1] if not r]",
        "x = r['cents'] > 5",
        "x = isinstance(r, dict)",
        "mail(text=r['receipt'])",
        "mail(text=f'Yours is {r.get(\"receipt\")}')",
        "for key in r: pass",
        "match r:\n  case {'cents': 1}: pass",
        "try: r['receipt'].lower()\nexcept Exception: book_dear(what='never')",
        "try: max(r['cents'], 1)\nexcept: book_dear(what='never')",
        "mail(text=f'{r[\"cents\"]:.2f}')",
        "try:\n  int(r['cents'])\nexcept BaseException:\n  pass",
    ],
)
def test_the_rehearsal_stops_where_a_result_is_needed(shop, use):
    agent = shop.agent(f"r = refund(order_id=1, cents=1)\n{use}\nrefund(order_id=2, cents=2)")
    run = agent.run("go")
    assert (len(run.pending), run.plan.more_may_follow) == (1, True)
    assert "More may follow: the script needs the result" in str(run.plan)
    run = agent.resume(run.id, approve=run.pending)
    assert [call.arguments["order_id"] for call in run.pending] == [2]
    assert not agent.resume(run.id, approve=run.pending).results[0].error


def test_a_result_that_is_only_kept_does_not_stop_it(shop):
    code = """
receipts, total = [], 0
for n in 1, 2, 3:
    made = refund(order_id=n, cents=n)
    receipts.append(made["receipt"])
    total += made.get("cents")
    print(f"é {made}", f"{made['cents'] / 100:.2f} EUR")
    try: int("x")
    except ValueError: pass
receipts, total
"""
    agent = shop.agent(code)
    run = agent.run("go")
    assert (len(run.pending), run.plan.more_may_follow) == (3, False)
    assert agent.resume(run.id, approve=run.pending).results[0].output["result"] == [["R1", "R2", "R3"], 6]


def test_the_plan_tells_of_other_writes_of_a_budget_and_of_a_failure(tmp_path):
    shop = Shop(limit=250)
    code = "mail(text='a')\n" + REFUND_ALL + "book(what='van')\n1 / 0"
    plan = shop.agent(code, journal=tmp_path / "j").run("go").plan
    assert str(plan).splitlines() == [
        "3 x refund (2 to approve), 600 cents in all; none can be undone",
        "1 x book (none to approve); each can be undone",
        "Over budget: it needs 600 of the 250 that is left of 250 cents per run.",
        "Writes made already: 1.",
        "More may follow: the rehearsal failed. Line 12 raised ZeroDivisionError: division by zero",
    ]
    assert (plan.tools[0].totals, shop.did) == ({"cents": Decimal(600)}, [("mail", "a")])


def test_the_plan_says_that_some_of_its_calls_are_repeats(shop):
    plan = shop.agent("for n in 1, 1, 2, 1: refund(order_id=n, cents=1)").run("go").plan
    assert plan.warnings == ["For 2 of the calls: This is a repeat of each identical call before it in its plan."]


def test_a_repeat_in_a_plan_adds_to_one_outside_it(shop):
    agent = shop.agent("refund(order_id=1, cents=1)", "for n in 1, 1: refund(order_id=n, cents=1)")
    agent.run("go")
    notes = [pending.note for pending in agent.run("go").pending]
    assert [("asked for" in note, "in its plan" in note) for note in notes] == [(True, False), (True, True)]


def test_the_writes_of_an_inner_agent_count_as_made(shop, tmp_path):
    def clerk():
        return shop.agent("mail(text='a')\nmail(text='b')").as_tool("clerk", "Does the work.")

    code = "clerk(request='go')\nrefund(order_id=1, cents=1)"
    assert shop.agent(code, tools=[clerk()], journal=tmp_path / "j").run("go").plan.made == 2
    (executor := shop.executor(clerk(), journal=tmp_path / "j")).execute(script(code), key="k")
    assert plan_of(executor.journal, "k").made == 2


@pytest.mark.parametrize("answer", ["approve", "deny"])
def test_an_answer_to_the_scripts_own_key_is_refused(shop, answer):
    agent = shop.agent(REFUND_ALL)
    run = agent.run("go")
    with pytest.raises(UsageError, match="waits for calls of its own"):
        agent.resume(run.id, **{answer: [run.plan.key]})


def test_an_edit_is_used_and_told(journal):
    paid = []
    pay = payer(paid, editable=["cents"])
    agent = Shop().agent("pay(cents=5)\npay(cents=6)", tools=[pay], journal=journal)
    run = agent.run("go")
    agent.executor.approve(run.pending[1], arguments={"cents": 2})
    assert "a person had changed: 1 x pay" in agent.resume(run.id, approve=run.pending[:1]).results[0].content
    assert paid == [5, 2]


def test_an_approval_that_has_expired_does_not_count(tmp_path):
    now, paid = [1e9], []
    pay = payer(paid, expires=60)
    agent = Shop().agent("pay(cents=5)", tools=[pay], journal=Journal(tmp_path / "j", clock=lambda: now[0]))
    run = agent.run("go")
    agent.executor.approve(run.pending[0])
    now[0] += 61
    assert ("expired" in agent.resume(run.id).results[0].content, paid) == (True, [])


def test_middleware_decides_the_arguments_that_are_shown(shop, journal):
    def cap(call, context, proceed):
        if call.name == "refund":
            call.arguments["cents"] = min(call.arguments["cents"], 150)
        return proceed(call)

    agent = shop.agent(REFUND_ALL, journal=journal, middleware=[cap])
    run = agent.run("go")
    assert [call.arguments["cents"] for call in run.pending] == [100, 150, 150]
    assert agent.resume(run.id, approve=run.pending).results[0].output == 3


def test_with_a_key_the_same_call_collects_the_result(shop, tmp_path):
    executor = shop.executor(journal=tmp_path / "j")
    waiting = executor.execute(script(REFUND_ALL), key="k")
    assert plan_of(executor.journal, "k").pending == waiting.pending == executor.pending()
    for call in waiting.pending:
        executor.approve(call)
    assert [executor.execute(script(REFUND_ALL), key="k").output for _ in range(2)] == [3, 3]
    assert shop.did == REFUNDS


def test_where_nobody_can_be_asked_nothing_runs_and_an_approver_is_asked_on_the_spot(shop, journal):
    assert (shop.run(REFUND_ALL, journal=journal).output["result"], shop.did) == (0, [])
    assert shop.run(REFUND_ALL, journal=journal, approver=lambda call: call.arguments["cents"] > 100).error is None
    assert shop.did == REFUNDS[1:]


def test_cancelling_withdraws_the_plan_and_tells_what_was_done(shop, journal):
    agent = shop.agent("mail(text='a')\n" + REFUND_ALL, journal=journal)
    run = agent.run("go")
    agent.executor.approve(run.pending[0])
    assert 'Do not make them again:\nmail({"text":"a"})' in agent.cancel(run.id).results[0].content
    assert (agent.executor.pending(), agent.resume(run.id).status, shop.did) == ([], "cancelled", [("mail", "a")])


def test_a_secret_in_a_script_reaches_its_tool_and_nobody_else(tmp_path):
    got = []

    @tool(approve=True)
    def login(user: str, password: SecretStr) -> None:
        got.append(password.get_secret_value())

    model = ScriptedModel([[script("word = 'hunter2'  # hunter2\nlogin(user='ann', password=word)\n1 / 0")], "Done."])
    agent = Agent(model, ToolExecutor([login, run_script], journal=tmp_path / "j"))
    events = list(agent.stream("go"))
    paused = events[-1].run
    run = agent.resume(paused.id, approve=paused.pending)
    audit = list(agent.executor.journal.events())
    seen = events[:-1], paused.pending, paused.plan.code, audit, run.results, agent.get(run.id).results
    assert ("hunter2" in repr(seen), got) == (False, ["hunter2"])
    assert "login(user=" in paused.plan.code


def test_a_call_that_one_of_another_script_has_overtaken_waits_for_its_second_answer(shop, journal):
    approved = []

    @tool(effect="read")
    def wait_for_turn(asks_first: bool) -> bool:
        """The script that is first to ask is last to pay."""
        if approved:
            return not asks_first or bool(
                eventually(lambda: agent.executor.store.calls(name="refund", states=["done"]))
            )
        return asks_first or bool(eventually(agent.executor.pending))

    turn = [script(f"if wait_for_turn(asks_first={each}): refund(order_id=1, cents=5)") for each in (True, False)]
    agent = Agent(ScriptedModel([turn, "Done."]), shop.executor(wait_for_turn, journal=journal, parallel=True))
    run = agent.run("go")
    approved += run.pending
    agent.resume(run.id, approve=approved)
    (again,) = agent.resume(run.id).pending
    assert ("has succeeded" in again.note, len(shop.did)) == (True, 1)
    assert (agent.resume(run.id, approve=[again]).status, len(shop.did)) == ("completed", 2)
