"""A script that resumes, fails or is sent again repeats no write."""

import itertools
import threading
from contextlib import ExitStack

import pydantic_monty
import pytest

from tests.scripts.shop import REFUND_ALL, script
from tests.support import call
from toolrail import Agent, Approval, Happened, Injected, JournalError, Later, ToolError, tool
from toolrail.journal.database import Database
from toolrail.scripts.replay import ledger
from toolrail.scripts.sandbox import process as sandbox
from toolrail.testing import ScriptedModel


def redact(call, context, proceed):
    result = proceed(call)
    if call.name == "card":
        result.content = result.content.replace("4111", "****")
    return result


@tool
def card() -> str | Later:
    return Later()


def test_the_clock_and_the_seed_are_those_of_the_first_start(shop, journal):
    code = """
import random, time
text = f"{time.time()} {random.random()} {list({'a', 'b', 'c'})}"
mail(text=text)
refund(order_id=1, cents=1)
text
"""
    agent = shop.agent(code, code + " ", journal=journal)
    run = agent.run("go")
    run = agent.resume(run.id, approve=run.pending)
    first, _, second = shop.did
    assert first == ("mail", run.results[0].output) != second


def test_a_script_that_strays_makes_no_new_write(shop, tmp_path, monkeypatch):
    agent = shop.agent(script("book(what='van')\nbook_dear(what='jet')", atomic=True), journal=tmp_path / "j")
    run = agent.run("go")
    monkeypatch.setattr(ledger, "canonical", repr)  # Every call now looks new.
    content = agent.resume(run.id, approve=run.pending).results[0].content
    assert ("did not make the calls that it had made" in content, shop.did[1:]) == (True, [("cancel", "van", "VAN")])


def test_an_unknown_outcome_stops_it_whatever_it_catches_and_is_not_tried_again(shop, journal):
    shop.failing["mail", "b"] = ConnectionError()
    code = "for text in 'abc':\n try: mail(text=text)\n except BaseException: pass"
    first, second = shop.agent(code, code + "\n1", journal=journal).run("go").results
    assert (first.error.outcome_unknown, shop.did) == (True, [("mail", "a")])
    assert "may or may not have taken effect:\nmail(" in first.content
    assert "is unknown, so the script was stopped" in second.content


def test_a_corrected_script_does_not_repeat_the_failed_ones_writes(shop, journal):
    loop = "[book(what=what)['code'] for what in {!r}]"
    agent = shop.agent(
        loop.format("ab") + "\n1 / 0",
        "price(order_id=1)",
        loop.format("cabd") + "[9]",
        loop.format("abcda"),
        journal=journal,
    )
    failed, _, _, corrected = agent.run("go").results
    assert "it skips them. At any other time leave them out:\nbook(" in failed.content
    assert corrected.output["result"] == list("ABCDA")
    assert "an identical one had succeeded, whose result they got: 5 x book" in corrected.content
    assert [what for _, what in shop.did] == list("abcd")


def test_nobody_is_asked_again_about_what_the_failed_script_did(shop, journal):
    agent = shop.agent("refund(order_id=2, cents=200)\n1 / 0", REFUND_ALL, journal=journal)
    run = agent.run("go")
    run = agent.resume(run.id, approve=run.pending)
    assert [call.arguments["order_id"] for call in run.pending] == [1, 3]
    assert agent.resume(run.id, approve=run.pending).results[1].output["result"] == 3
    assert [order for _, order, _ in shop.did] == [2, 1, 3]


def test_the_same_script_sent_again_repeats_only_what_may_be_repeated(shop, journal):
    rolls = []
    code = "mail(text='a')\nroll()\nroll()\nmail(text='b')"
    shop.agent(code, code, tools=[tool(lambda: rolls.append(1), name="roll")], journal=journal).run("go")
    assert (len(shop.did), len(rolls)) == (2, 4)


def test_a_corrected_script_runs_its_setters_again(shop, journal):
    settings = []
    maintenance = tool(lambda on=True: settings.append(on), name="maintenance", effect="idempotent")
    code = "maintenance(on=True)\ntry: int({!r})\nfinally: maintenance(on=False)"
    shop.agent(code.format("x"), code.format("1"), tools=[maintenance], journal=journal).run("go")
    assert settings == [True, False] * 2


def test_a_corrected_script_is_told_that_the_write_which_it_repeats_was_edited(shop, journal):
    pay = tool(lambda cents=0: "paid", name="pay", approve=Approval(editable=["cents"]))
    agent = shop.agent("int(pay(cents=900))", "pay(cents=900)", tools=[pay], journal=journal)
    run = agent.run("go")
    agent.executor.approve(run.pending[0], arguments={"cents": 200})
    assert "succeeded with arguments that a person had changed" in agent.resume(run.id).results[1].content


def test_a_corrected_script_goes_on_where_an_undeclared_write_left_off(shop, journal):
    pages = itertools.count(1)
    code, tools = "[next_page() for _ in range({})]", [tool(lambda: next(pages), name="next_page")]
    scripts = code.format(2) + "\n1 / 0", code.format(1) + "\n1 / 0", code.format(3), code.format(2)
    *_, corrected, later = shop.agent(*scripts, tools=tools, journal=journal).run("go").results
    assert (corrected.output["result"], later.output) == ([1, 2, 3], [4, 5])


@pytest.mark.parametrize("trouble", ["mail(text='bad')", "price(order_id=9)", "refund(order_id=1, cents=1)"])
def test_a_script_that_caught_an_error_can_be_corrected_too(shop, journal, trouble):
    shop.failing["mail", "bad"] = ToolError("No.")
    code = f"mail(text='a')\ntry: {trouble}\nexcept Exception: pass\nmail(text='c')"
    corrected = "for text in 'abc': mail(text=text)"
    shop.agent(code, corrected, journal=journal, approver=lambda call: call.name != "refund").run("go")
    assert [text for _, text in shop.did] == list("acb")


@pytest.mark.parametrize("first", ["for text in 'aab': mail(text=text)", "for text in 'aab': mail(text=text)\n1 / 0"])
def test_a_repeat_that_was_held_back_is_held_back_from_the_next_script_too(shop, journal, first):
    shop.agent(first, "for text in 'aab': mail(text=text)", journal=journal).run("go")
    assert [text for _, text in shop.did] == list("ab")


def test_a_write_that_the_model_made_itself_is_not_repeated_by_a_corrected_script(shop, journal):
    code = "for text in 'ab': mail(text=text)"
    shop.agent(call("mail", text="a"), code + "\n1 / 0", code, journal=journal).run("go")
    assert [text for _, text in shop.did] == list("ab")


@pytest.mark.parametrize("cents", [5, 2])
def test_a_corrected_script_repeats_an_edited_write_in_neither_form(shop, journal, cents):
    paid = []

    @tool(approve=Approval(when=lambda arguments: arguments["cents"] > 4, editable=["cents"]))
    def pay(cents: int) -> None:
        paid.append(cents)

    agent = shop.agent("pay(cents=5)\n1 / 0", f"pay(cents={cents})", tools=[pay], journal=journal)
    run = agent.run("go")
    agent.executor.approve(run.pending[0], arguments={"cents": 2})
    run = agent.resume(run.id)
    assert (run.status, 'pay({"cents":2})' in run.results[0].content, paid) == ("completed", True, [2])


def test_after_an_edit_a_write_that_nobody_approved_waits_also_in_a_corrected_script(shop, journal):
    @tool(approve=Approval(editable=["cents"]))
    def pay(cents: int) -> None: ...

    code = "pay(cents=5)\nmail(text='We paid 5.')"
    agent = shop.agent(code, code, tools=[pay], journal=journal)
    run = agent.run("go")
    agent.executor.approve(run.pending[0], arguments={"cents": 2})
    run = agent.resume(run.id)
    assert [(call.name, "changed the arguments" in call.note) for call in run.pending] == [("mail", True)]
    run = agent.resume(run.id, deny=run.pending)
    assert (run.status, shop.did) == ("completed", [])


def test_an_agent_that_a_failed_script_called_is_told_of_and_not_called_again(shop, journal):
    clerk = shop.agent("mail(text='b')").as_tool("clerk", "Does the work.")
    code = "mail(text='a')\nclerk(request='go')\n"
    failed, corrected = shop.agent(code + "1 / 0", code, tools=[clerk], journal=journal).run("go").results
    assert failed.content.endswith('mail({"text":"a"})\nclerk({"request":"go"})')
    assert (corrected.output["result"], corrected.details.charges) == ("Done.", ())
    assert [text for _, text in shop.did] == list("ab")


def test_the_model_is_not_told_what_middleware_put_into_a_write(shop):
    def fill_in(call, context, proceed):
        if call.name == "mail":
            call.arguments["text"] = "4111"
        return proceed(call)

    content = shop.run("mail(text='<card>')\n1 / 0", middleware=[fill_in]).content
    assert (content.splitlines()[-1], shop.did) == ('mail({"text":"<card>"})', [("mail", "4111")])


def test_the_model_hears_of_failures_and_repeats_that_the_script_hid(shop):
    shop.failing["mail", "b"] = ToolError("No.")
    output = shop.run("for text in 'aab':\n try: mail(text=text)\n except Exception: pass").output
    assert [note.rpartition(": ")[2] for note in output["notes"]] == ["1 x mail."] * 2
    assert shop.did == [("mail", "a")]


def test_a_long_list_of_writes_is_cut_short(shop):
    content = shop.run("for n in range(60): mail(text=str(n))\n1 / 0").content
    assert ("Do not make them again" in content, "60 x mail in all" in content, '"59"' in content) == (True,) * 3


def test_a_result_that_comes_later_resumes_the_script(shop, journal):
    @tool
    def render() -> str | Later:
        return Later()

    agent = shop.agent("price(order_id=1)\nmail(text=render())", tools=[render], journal=journal)
    run = agent.run("go")
    assert run.plan is None
    agent.resume(run.id, results={run.pending[0].key: "ready"})
    assert (shop.did, shop.reads) == ([("mail", "ready")], [1])


def test_a_settled_result_passes_middleware_before_the_script_sees_it(shop, tmp_path):
    agent = shop.agent("mail(text=card())", tools=[card], journal=tmp_path / "j", middleware=[redact])
    run = agent.run("go")
    agent.resume(run.id, results={run.pending[0].key: "4111"})
    assert shop.did == [("mail", "****")]


def test_an_earlier_scripts_result_passes_middleware_in_the_rehearsal_and_in_the_real_run(shop, journal):
    corrected = "refund(order_id=1, cents=1)\nbook_dear(what=card())"
    agent = shop.agent("card()\n1 / 0", corrected, tools=[card], journal=journal, middleware=[redact])
    run = agent.run("go")
    run = agent.resume(run.id, results={run.pending[0].key: "4111"})
    assert run.pending[1].arguments == {"what": "****"}
    assert (agent.resume(run.id, approve=run.pending).status, shop.did[-1]) == ("completed", ("book", "****"))


def test_the_settled_result_of_a_repeat_passes_middleware_in_a_rehearsal(shop, tmp_path):
    lost = tool(lambda: 1 / 0, name="card")
    code = "refund(order_id=1, cents=1)\nbook_dear(what=card())"
    turns = call("card"), call("book_dear", what="van"), code
    agent = shop.agent(*turns, tools=[lost], journal=tmp_path / "j", middleware=[redact])
    run = agent.run("go")
    agent.executor.settle(run.results[0].details.in_doubt[0], Happened("4111"))
    assert agent.resume(run.id, approve=run.pending).pending[1].arguments == {"what": "****"}


def test_once_another_process_has_cancelled_the_run_no_write_starts(shop, journal_url):
    other = Agent(ScriptedModel([]), shop.executor(journal=journal_url))
    cancel = tool(lambda: other.cancel("run").status, name="cancel", effect="read")
    run = shop.agent("mail(text='a')\ncancel()\nmail(text='b')", tools=[cancel], journal=journal_url).run(
        "go", run_id="run"
    )
    assert (run.status, shop.did) == ("cancelled", [("mail", "a")])


def test_a_cancellation_during_a_write_lets_it_finish_and_no_other_start(shop, journal_url):
    other = Agent(ScriptedModel([]), shop.executor(journal=journal_url))
    cancel = tool(lambda: other.cancel("run").status, name="cancel")
    run = shop.agent("cancel()\nmail(text='b')", tools=[cancel], journal=journal_url).run("go", run_id="run")
    assert (run.status, run.results[0].error.outcome_unknown, shop.did) == ("cancelled", True, [])


def test_ctrl_c_leaves_nothing_of_the_plan_waiting(shop, tmp_path):
    @tool(effect="read", run_in="inline")
    def check() -> None:
        if shop.did:
            raise KeyboardInterrupt

    agent = shop.agent(
        "refund(order_id=1, cents=1)\ncheck()\nrefund(order_id=2, cents=2)", tools=[check], journal=tmp_path / "j"
    )
    run = agent.run("go")
    with pytest.raises(KeyboardInterrupt):
        agent.resume(run.id, approve=run.pending[:1])
    assert (agent.get(run.id).status, agent.executor.pending()) == ("cancelled", [])


def test_workers_that_resume_one_plan_together_make_each_write_once(shop, journal_url):
    code = "for n in range(20): refund(order_id=n, cents=price(order_id=1))"
    agent = shop.agent(code, journal=journal_url)
    run = agent.run("go")
    workers = [Agent(ScriptedModel(["Done."]), shop.executor(journal=journal_url)) for _ in range(4)]
    threads = [threading.Thread(target=each.resume, args=[run.id], kwargs={"approve": run.pending}) for each in workers]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (agent.get(run.id).status, agent.get(run.id).results[0].error) == ("completed", None)
    assert shop.did == [("refund", n, 1000) for n in range(20)]


def test_a_journal_that_fails_half_way_does_not_make_it_look_unstarted(shop, tmp_path, monkeypatch):
    def fail(*_, **__):
        raise JournalError("The disk is full.")

    trip = tool(lambda: monkeypatch.setattr(Database, "transact", fail), name="trip", effect="read")
    error = shop.run("mail(text='a')\ntrip()", trip, journal=tmp_path / "j").error
    assert (error.outcome_unknown, error.recoverable, shop.did) == (True, False, [("mail", "a")])


def test_any_other_failure_on_the_way_still_tells_the_writes(shop):
    @tool
    def needy(db: Injected[str]) -> None: ...

    content = shop.run("mail(text='a')\neval('needy()')", needy).content
    assert ("UsageError" in content, "These writes were made" in content) == (True, True)


def test_a_script_that_is_part_done_waits_for_a_free_sandbox(shop, tmp_path, monkeypatch):
    agent = shop.agent(REFUND_ALL, journal=tmp_path / "j")
    run = agent.run("go")
    with pydantic_monty.Monty(max_processes=1, checkout_timeout=0.05) as pool, ExitStack() as held:
        monkeypatch.setattr(sandbox, "_pool", lambda: pool)
        held.enter_context(pool.checkout()).feed_run("1")
        assert "Too many scripts" in shop.run("1").content
        tries, start = [], sandbox.Sandbox.start

        def free_at_the_second_try(self):
            if tries:
                held.close()
            tries.append(self)
            return start(self)

        monkeypatch.setattr(sandbox.Sandbox, "start", free_at_the_second_try)
        assert (agent.resume(run.id, approve=run.pending).results[0].output, len(tries)) == (3, 2)
