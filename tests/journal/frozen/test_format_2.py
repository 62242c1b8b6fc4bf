"""What release 0.2.0 stored opens whole. That release wrote the dump, so it is never to be regenerated."""

import base64
from contextlib import closing

import pytest

from tests.clocks import Clock
from tests.journal.frozen.desk import prompt
from tests.journal.frozen.dumps import restore
from tests.journal.frozen.shop import LEDGER, PNG, WRITTEN_AT, Shop
from tests.support import assert_valid_history
from toolrail import Happened, Journal, NotHappened, UsageError

DAY = 86_400
MCP_KEY = "acme/editor@mcp-bcb967c811017faa1762ff1a0f38d98d"


@pytest.fixture
def clock():
    return Clock(WRITTEN_AT + 3600)


@pytest.fixture
def shop(journal_url, clock):
    restore("format_2.sql", journal_url)
    with closing(Journal(journal_url, clock=clock)) as journal:
        yield Shop(journal)


def gists(run):
    """Return each result's output, or its error's type, of a run that must have completed."""
    assert run.output == "Done."
    assert_valid_history(run.messages)
    return [result.error.type if result.error else result.output for result in run.results]


def approve(shop, run_id, by="bob", **options):
    return shop.agent.resume(run_id, approve=shop.agent.resume(run_id, **options).pending, by=by, **options)


def test_all_that_waited_still_waits_and_pruning_spares_it(shop, clock):
    def waiting():
        return {pending.key: pending.waits_for for pending in shop.executor.pending()}

    expected = {
        "one-vote:1:0": "approval",
        "edited:1:0~2": "approval",
        "denied-once:2:0": "approval",
        "second-turn:2:1": "approval",
        "tips:2:0": "approval",
        "half-paid:1:0:507682455e13656ad197-1": "approval",
        "half-paid:1:0:0d988da3f8d1df329833-1": "approval",
        "half-undone:1:1:undo-2": "approval",
        "atomic:1:0:95e04f857e7b2867663e-1:undo-2": "approval",
        "secret-waits:1:0": "approval",
        "globex:1:0": "approval",
        MCP_KEY: "approval",
        "later:2:0": "result",
        "job": "result",
        "killed-plan:1:0:c36eb6a802d77eae29df-1": "outcome",
        "dan@in-doubt": "outcome",
        "lost-reply:1:0": "outcome",
    }
    assert waiting().items() >= expected.items()
    assert waiting().keys() - expected.keys() <= {"expired:1:0", "overdue:1:0"}
    shop.executor.journal.prune(0)
    assert waiting().items() >= expected.items()


def test_votes_still_count_and_so_do_the_terms(shop):
    (pending,) = shop.agent.resume("one-vote").pending
    assert (pending.people, list(pending.approved_by), list(pending.editable)) == (2, ["bob"], ["cents"])
    with pytest.raises(UsageError):
        shop.executor.approve(pending, by="ann")
    assert approve(shop, "one-vote", by="bob").status == "paused"
    assert gists(approve(shop, "one-vote", by="cem")) == ["wire 10"]
    assert gists(shop.agent.resume("two-votes")) == ["wire 11"]
    assert shop.keys == ["one-vote:1:0", "two-votes:1:0"]


def test_an_approval_still_expires(shop, clock):
    clock.now += DAY
    assert gists(shop.agent.resume("two-votes")) == ["permission"]
    assert shop.effects == []


def test_an_edit_stands_and_the_vote_from_before_it_does_not(shop):
    (pending,) = shop.agent.resume("edited").pending
    assert (pending.arguments, list(pending.approved_by)) == ({"cents": 12}, ["bob"])
    assert gists(approve(shop, "edited", by="cem")) == ["wire 12"]
    assert shop.call("wire", "edited-and-paid", caller="ann", cents=901).output == "wire 13"
    assert shop.effects == [("wire", 12)]


def test_the_audit_is_whole_and_goes_on(shop):
    approve(shop, "edited", by="cem")
    events = shop.executor.journal.events(key="edited:1:0")
    assert [(event.type, event.by) for event in events] == [
        *[("requested", "ann"), ("voted", "cem"), ("edited", "bob"), ("voted", "bob")],
        *[("approved", "cem"), ("started", "ann"), ("succeeded", "ann")],
    ]


def test_a_run_goes_on_from_its_second_pause(shop):
    assert gists(approve(shop, "second-turn")) == ["pay 16", "refund 17", "pay 18", "refund 19"]
    assert shop.effects == [("refund", 19)]


def test_a_run_remembers_what_was_denied(shop):
    assert gists(approve(shop, "denied-once")) == ["permission", "refund 15", "permission"]
    assert shop.effects == [("refund", 15)]


@pytest.mark.parametrize("name", ["voucher", "discount"])
def test_what_two_tools_spent_of_one_budget_stays_spent_for_the_day(shop, clock, name):
    for caller, tenant, left in ("ann", None, 300), ("ann", "acme", 50), ("bob", None, 1000):
        assert f"only {left} is left" in shop.call(name, caller=caller, tenant=tenant, cents=left + 1).content
        assert shop.call(name, caller=caller, tenant=tenant, cents=left).error is None
    clock.now += DAY
    assert shop.call(name, caller="ann", cents=1000).error is None


def test_a_write_in_doubt_holds_its_share_until_it_is_settled(shop):
    assert "only 200 is left" in shop.call("discount", caller="dan", cents=1000).content
    assert shop.executor.settle("dan@in-doubt", NotHappened(run=False), by="bob")
    assert "only 1000 is left" in shop.call("discount", caller="dan", cents=1001).content


def test_what_a_run_spent_stays_spent(shop):
    assert gists(approve(shop, "tips")) == ["tip 60", "refund 40", "permission", "tip 40"]
    assert shop.effects == [("refund", 40), ("tip", 40)]


def test_a_half_paid_plan_pays_the_other_half(shop):
    plan = shop.agent.resume("half-paid").plan
    assert (plan.made, [pending.arguments["cents"] for pending in plan.pending]) == (2, [23, 24])
    assert gists(approve(shop, "half-paid")) == [["refund 21", "refund 22", "refund 23", "refund 24"]]
    assert shop.effects == [("refund", 23), ("refund", 24)]
    assert shop.keys == [pending.key for pending in plan.pending]


def test_a_plan_that_was_killed_keeps_its_approvals(shop):
    (pending,) = shop.agent.resume("killed-plan").pending
    assert (pending.waits_for, pending.arguments) == ("outcome", {"cents": 33})
    run = shop.agent.resume("killed-plan", settle={pending.key: Happened("found")}, by="bob")
    assert gists(run) == [["refund 31", "refund 32", "found", "refund 34"]]
    assert shop.effects == [("refund", 34)]


def test_a_half_done_undo_takes_back_the_rest(shop):
    (pending,) = shop.agent.undo("half-undone", by="bob").pending
    assert shop.effects == []
    shop.executor.approve(pending, by="bob")
    assert shop.agent.undo("half-undone", by="bob").is_complete
    assert shop.effects == [("cancel", "book Bristol"), ("cancel", "book Astoria")]


def test_an_atomic_script_takes_back_the_rest(shop):
    assert gists(approve(shop, "atomic")) == ["execution"]
    assert shop.effects == [("cancel", "book Savoy"), ("cancel", "book Ritz")]


def test_a_result_that_comes_later_is_taken(shop):
    assert shop.executor.answer("job", 7, by="bob")
    assert shop.call("count", "job", seconds=86_401).output == 7
    assert gists(shop.agent.resume("later", results={"later:2:0": 12}))[:2] == ["pay 70", 12]
    assert "count" not in dict(shop.effects)


@pytest.mark.parametrize("run_id", ["expired", "overdue"])
def test_a_result_that_never_came_is_unknown_and_can_be_settled(shop, run_id):
    (result,) = shop.agent.resume(run_id).results
    assert result.error.outcome_unknown
    assert shop.executor.settle(f"{run_id}:1:0", Happened(3), by="bob")
    assert shop.effects == []


def test_a_conversation_remembers_its_write_of_unknown_outcome(shop):
    def try_again():
        (result,) = shop.agent.run(prompt([["pay", {"cents": 50}]]), conversation="doubt", caller="ann").results
        return result

    assert try_again().error.outcome_unknown
    assert shop.executor.settle("lost-reply:1:0", Happened("found"), by="bob")
    assert "found" in try_again().content
    assert shop.effects == []


def test_a_secret_reaches_its_tool_and_its_undo_and_nobody_else(shop):
    assert "waiting-token" not in repr(shop.executor.pending())
    assert gists(approve(shop, "secret-waits")) == ["granted"]
    assert shop.agent.undo("secret-used", by="bob").is_complete
    assert shop.call("grant", "secret", token="keyed-token").output == "granted"
    assert shop.effects == [("grant", "waiting-token"), ("revoke", "granted-token")]
    assert "-token" not in repr(list(shop.executor.journal.events()))


def test_a_run_needs_the_dependencies_that_it_was_given_and_keeps_their_budget(shop):
    with pytest.raises(UsageError, match="account"):
        shop.agent.resume("deps")
    run = shop.agent.resume("deps", deps={"account": "north"})
    assert gists(run) == ["charge 300 to north", "charge 150 to north", "permission"]
    assert shop.effects == [("charge", "150 to north")]


def test_an_approved_key_runs_with_its_dependencies(shop):
    assert shop.call("charge", "keyed-deps", deps={"account": "south"}, cents=60).output == "charge 60 to south"


def test_an_mcp_client_finds_its_waiting_call(shop):
    pytest.importorskip("mcp")
    with shop.over_mcp() as call:
        assert call("refund", cents=80)["_meta"]["toolrail/pending"] == [MCP_KEY]
        shop.executor.approve(MCP_KEY, by="bob")
        assert call("refund", cents=80)["content"][0]["text"] == "refund 80"
    assert (shop.effects, shop.keys) == ([("refund", 80)], [MCP_KEY])


def test_a_conversation_keeps_its_files_and_its_long_results(shop):
    search = prompt([["read_result", {"handle": "r1", "search": "total"}]])
    run = shop.agent.run(search, conversation="order", caller="ann", tenant="acme")
    assert "Total: 4,120.50" in gists(run)[0]
    sent = str(run.to_messages("anthropic"))
    assert all(part in sent for part in ("größe,cents", base64.b64encode(PNG).decode(), "pay 61"))
    assert shop.agent.get("files-1").results[0].output == LEDGER


def test_tenants_keep_their_own_keys_and_conversations(shop):
    for tenant, cents in ("acme", 63), ("globex", 64), (None, 65):
        assert shop.call("pay", "k", caller="ann", tenant=tenant, cents=cents).output == f"pay {cents}"
        assert shop.call("pay", "k", caller="ann", tenant=tenant, cents=1).error.type == "validation"
    assert shop.agent.get("globex").pending[0].tenant == "globex"
    assert gists(approve(shop, "globex")) == ["refund 62"]
    sent = str(shop.agent.run(prompt(), conversation="order", caller="ann", tenant="globex").messages)
    assert "refund 62" in sent
    assert "pay 61" not in sent
    assert shop.effects == [("refund", 62)]
