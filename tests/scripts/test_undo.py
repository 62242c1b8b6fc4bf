"""Taking writes back: `atomic=True` and `agent.undo`."""

import asyncio
from dataclasses import replace

import pytest
from pydantic import SecretStr

from tests.scripts.shop import script
from tests.support import call, eventually
from toolrail import (
    Agent,
    DefinitionError,
    Happened,
    Injected,
    NotHappened,
    ToolContext,
    ToolError,
    ToolExecutor,
    UsageError,
    tool,
)
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel

TRIP = "for what in 'flight', 'hotel', 'car': book(what=what)"
BOOKED = [("book", "flight"), ("book", "hotel")]
CANCELLED = [("cancel", "hotel", "HOTEL"), ("cancel", "flight", "FLIGHT")]


def test_a_failed_atomic_script_is_undone_newest_first(shop, journal):
    shop.failing["book", "car"] = ToolError("None left.")
    result = shop.run(TRIP, atomic=True, journal=journal)
    assert shop.did == BOOKED + CANCELLED
    assert ("None left." in result.content, "made and undone" in result.content) == (True, True)


def test_a_corrected_script_makes_the_undone_writes_again(shop, journal):
    shop.failing["book", "car"] = ToolError("None left.")
    shop.agent(script(TRIP, atomic=True), TRIP.replace("car", "van"), journal=journal).run("go")
    assert shop.did == [*BOOKED, *CANCELLED, *BOOKED, ("book", "van")]


def test_a_repeat_of_a_write_that_was_undone_does_not_stand_for_it(shop, journal):
    code = "for what in 'aa': book(what=what)\n"
    shop.agent(script(code + "1 / 0", atomic=True), code, journal=journal).run("go")
    assert shop.did == [("book", "a"), ("cancel", "a", "A"), ("book", "a")]


def test_a_denied_step_undoes_it_whatever_it_catches_and_no_approved_step_runs(shop, journal):
    code = "book(what='flight')\nbook_dear(what='hotel')\ntry: book_dear(what='car')\nexcept Exception: pass"
    agent = shop.agent(script(code, atomic=True), journal=journal)
    hotel, car = (run := agent.run("go")).pending
    assert "Too dear" in agent.resume(run.id, approve=[hotel], deny={car.key: "Too dear"}).results[0].content
    assert shop.did == [BOOKED[0], CANCELLED[1]]
    shop.did.clear()
    assert shop.run(code, atomic=True, approver=lambda call: call.arguments["what"] == "hotel").error
    assert shop.did == BOOKED + CANCELLED


def test_a_write_that_cannot_be_undone_is_refused_before_any_other_where_that_can_be_told(shop):
    assert "Nothing ran: mail cannot be undone" in shop.run("book(what='a')\nmail(text='b')", atomic=True).content
    assert shop.did == []
    assert "mail cannot be undone" in shop.run("book(what='a')\neval('mail(text=\"b\")')", atomic=True).content
    assert shop.did == [("book", "a"), ("cancel", "a", "A")]


def test_a_write_of_unknown_outcome_is_neither_undone_nor_called_undone(shop, tmp_path):
    shop.failing["book", "car"] = ConnectionError()
    agent = shop.agent(script(TRIP, atomic=True), journal=tmp_path / "j")
    run = agent.run("go")
    report = agent.undo(run)
    assert (shop.did, run.results[0].error.outcome_unknown, report.is_complete) == (BOOKED + CANCELLED, True, False)
    assert str(report) == "Writes: 2 undone, 1 of unknown outcome."
    agent.executor.settle(report.unknown[0].key, Happened({"code": "C7"}))
    assert (agent.undo(run).is_complete, shop.did[4:]) == (True, [("cancel", "car", "C7")])


@pytest.mark.parametrize("is_retried", [True, False])
def test_an_undo_that_fails_waits_for_a_person(shop, journal, is_retried):
    shop.failing = {("book", "car"): ToolError("None left."), ("cancel", "hotel"): ToolError("The desk is shut.")}
    agent = shop.agent(script(TRIP, atomic=True), journal=journal)
    run = agent.run("go")
    [pending] = agent.resume(run.id).pending
    assert (pending.name, "The desk is shut." in pending.summary, shop.did) == ("book.undo", True, BOOKED)
    shop.failing.clear()
    content = agent.resume(run.id, **{"approve" if is_retried else "deny": [pending]}).results[0].content
    assert shop.did[2:] == (CANCELLED if is_retried else CANCELLED[1:])
    assert ("These writes were made." in content) is not is_retried


@pytest.mark.parametrize(
    ("outcome", "cancelled", "standing"),
    [(Happened(), CANCELLED[1:], 0), (NotHappened(), CANCELLED, 0), (NotHappened(run=False), CANCELLED[1:], 1)],
)
def test_an_undo_of_unknown_outcome_waits_to_be_settled(shop, tmp_path, outcome, cancelled, standing):
    agent = shop.agent(*(call("book", what=what) for _, what in BOOKED), journal=tmp_path / "j")
    run = agent.run("go")
    shop.failing["cancel", "hotel"] = ConnectionError()
    agent.undo(run)
    shop.failing.clear()
    [pending] = (report := agent.undo(run)).pending
    assert (pending.outcome_unknown, shop.did) == (True, BOOKED)
    assert str(report) == "Writes: 1 still standing, 1 of unknown outcome. An undo waits for a person."
    agent.executor.settle(pending, outcome)
    assert (len(agent.undo(run).standing), shop.did[2:]) == (standing, cancelled)


def test_with_nobody_to_ask_a_failed_undo_is_told(shop):
    shop.failing = {("book", "car"): ToolError("None left."), ("cancel", "hotel"): ToolError("The desk is shut.")}
    assert "These writes were made. Do not" in shop.run(TRIP, atomic=True, approver=lambda call: True).content
    assert shop.did == BOOKED
    shop.failing["cancel", "hotel"] = ConnectionError()
    assert 'may or may not have been undone:\nbook({"what":"hotel"})' in shop.run(TRIP, atomic=True).content


def test_any_run_can_be_undone_once_and_the_audit_says_by_whom(shop, journal_url):
    scripts = call("book", what="flight"), "mail(text='a')\nbook(what='hotel')", call("book_dear", what="car")
    agent = shop.agent(*scripts, journal=journal_url)
    run = agent.run("go")
    report = agent.undo(run.id, by="bob")
    assert asyncio.run(agent.aundo(run.id, by="eve")) == report
    assert (shop.did[3:], [write.name for write in report.standing]) == (CANCELLED, ["mail"])
    assert (agent.get(run.id).status, agent.executor.pending()) == ("cancelled", [])
    events = agent.executor.journal.events(name="book.undo")
    assert [event.by for event in events if event.type == "approved"] == ["bob", "bob"]


def test_an_undo_takes_dependencies_and_a_key_of_its_own_and_may_be_async(tmp_path):
    seen = []

    async def release(arguments, output, db: Injected[list], context: ToolContext):
        db.append((arguments, output, context.key))

    @tool(undo=release)
    def hold(db: int, context: ToolContext) -> str:
        seen.append(context.key)
        return "x" * 2000

    agent = Agent(ScriptedModel([[call("hold", db=1)], "Done."]), ToolExecutor([hold], journal=tmp_path / "j"))
    with pytest.raises(UsageError, match="needs the dependency 'db'"):
        agent.run("go")
    run = agent.run("go", deps={"db": seen})
    with pytest.raises(UsageError, match="'db'"):
        agent.undo(run)
    agent.undo(run, deps={"db": seen})
    assert seen[1] == ({"db": 1}, "x" * 2000, seen[0] + ":undo-1")


def test_an_inner_agents_write_is_undone_with_that_agents_dependencies(tmp_path):
    undone = []

    def release(arguments, output, db: Injected[str]):
        undone.append((output, db))

    @tool(undo=release)
    def hold(db: Injected[str]) -> str:
        return db

    def clerk(name):
        executor = ToolExecutor([hold.replace(repeatable=True)], deps={"db": name})
        return Agent(ScriptedModel([[call("hold")], "Done."]), executor).as_tool(name, "Does the work.")

    model = ScriptedModel([[call("east", request="go")], [script("west(request='go')")], "Done."])
    executor = ToolExecutor([clerk("east"), clerk("west"), run_script], journal=tmp_path / "j", deps={"db": "outer"})
    agent = Agent(model, executor)
    assert (agent.undo(agent.run("go")).is_complete, undone) == (True, [("west", "west"), ("east", "east")])


def test_a_run_that_was_undone_at_a_limit_cannot_be_given_more_room(shop, tmp_path):
    agent = shop.agent(call("book", what="a"), call("mail", text="Booked."), journal=tmp_path / "j")
    run = agent.resume(agent.create("go"), max_iterations=1)
    assert (run.status, agent.undo(run).is_complete) == ("max_iterations", True)
    assert agent.resume(run, max_iterations=5).status == "cancelled"
    assert shop.did == [("book", "a"), ("cancel", "a", "A")]


def test_an_undo_that_needs_an_output_which_was_never_stored_says_so(tmp_path, hang):
    undone = set()
    hold = tool(lambda: hang(), name="hold", undo=lambda arguments, output: undone.add(output))
    executor = ToolExecutor([hold], journal=tmp_path / "j", middleware=[lambda call, context, proceed: proceed(call)])
    agent = Agent(ScriptedModel([[call("hold")], "Done."]), executor)
    run = agent.run("go")
    hang.release()
    eventually(lambda: not executor.pending())
    assert (agent.undo(run, by="bob").is_complete, undone) == (False, set())
    assert "was masked, and not stored" in list(executor.journal.events())[-1].details["message"]


def redact(call, context, proceed):
    result = proceed()
    return replace(result, content=result.content.replace("4111", "****"))


@pytest.mark.parametrize(("field", "is_undone"), [("id", True), ("card", False), ("token", False)])
def test_an_undo_gets_the_parts_of_an_output_that_are_real_and_never_a_mask(tmp_path, field, is_undone):
    live = {"a1", "card-4111", "hunter2"}

    @tool(undo=lambda arguments, output: live.discard(output[field]))
    def issue():
        return {"id": "a1", "card": "card-4111", "token": SecretStr("hunter2")}

    executor = ToolExecutor([issue], journal=tmp_path / "j", middleware=[redact])
    agent = Agent(ScriptedModel([[call("issue")], "Done."]), executor)
    assert (agent.undo(agent.run("go")).is_complete, len(live)) == (is_undone, 3 - is_undone)


def test_a_write_whose_result_middleware_refused_can_be_undone(shop, tmp_path):
    def refuse(call, context, proceed):
        proceed()
        raise ToolError("It has a card number.")

    undone = []
    hold = tool(lambda: "4111", name="hold", undo=lambda arguments, output: undone.append(1))
    agent = shop.agent(call("hold"), tools=[hold], journal=tmp_path / "j", middleware=[refuse])
    assert (agent.undo(agent.run("go")).is_complete, undone) == (True, [1])


def test_an_idempotent_write_that_was_sent_twice_is_undone_once(tmp_path):
    undone, outcomes = [], iter([ValueError(), None])

    @tool(effect="idempotent", undo=lambda arguments, output: undone.append(1))
    def hold() -> None:
        if error := next(outcomes):
            raise error

    model = ScriptedModel([[call("hold")], [call("hold")], "Done."])
    agent = Agent(model, ToolExecutor([hold], journal=tmp_path / "j"))
    assert (agent.undo(agent.run("go")).is_complete, undone) == (True, [1])


def test_mistakes_are_named(shop):
    with pytest.raises(DefinitionError, match=r"must take \(arguments, output\)"):
        tool(lambda: None, name="pay", undo=lambda arguments: None)
    with pytest.raises(UsageError, match="nothing to undo"):
        tool(effect="read", undo=print)
    with pytest.raises(UsageError, match="pass journal="):
        (agent := shop.agent()).undo(agent.run("go"))
