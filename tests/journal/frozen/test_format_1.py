"""What the first release stored opens whole. That release wrote the dumps, so they are never to be regenerated."""

import base64
from contextlib import closing

import pytest

from tests.journal import desk as small
from tests.journal.commands import decide, runs
from tests.journal.frozen.desk import PNG, Desk, prompt
from tests.journal.frozen.dumps import restore
from tests.support import assert_valid_history, call
from toolrail import Happened, Journal, NotHappened
from toolrail.agent.run import AT_A_LIMIT

ANN = "ann@shop:eu~2"


@pytest.fixture
def url(journal_url):
    restore("format_1_full.sql", journal_url)
    return journal_url


@pytest.fixture
def desk(url):
    with closing(Journal(url)) as journal:
        yield Desk(journal)


def finish(desk, run_id, **answers):
    """Resume a run to its answer. Returns each result's receipt or other output, or its error's type."""
    run = desk.agent.resume(run_id, **answers)
    assert run.output == "Done."
    assert_valid_history(run.messages)
    return [gist(result) for result in run.results]


def gist(result):
    if result.error:
        return result.error.type
    return result.output["receipt"] if isinstance(result.output, dict) else result.output


def waiting(run_or_result):
    return [(pending.key, pending.waits_for, pending.arguments) for pending in run_or_result.pending]


def test_the_small_journal(journal_url, tmp_path):
    restore("format_1.sql", journal_url)
    desk = small.Desk(journal_url, tmp_path / "bank.db")
    agent = desk.agent()
    outputs = ["seen", "seen", "pay receipt", "mail receipt"]
    assert [result.output for result in agent.resume("completed").results] == outputs
    assert [result.output for result in agent.resume("approved").results] == outputs
    assert [pending.waits_for for pending in agent.resume("crashed").pending] == ["outcome"]
    settled = agent.resume("crashed", settle={"crashed:1:2": Happened("pay receipt")})
    assert [result.output for result in settled.results] == outputs
    assert agent.executor.execute(call("mail"), key="key").output == "mail receipt"
    assert desk.sql("SELECT key FROM effects") == [("approved:1:2",), ("approved:1:3",), ("crashed:1:3",)]


def test_runs_that_ended_stay_as_they_ended(desk, url):
    for status in "completed", "cancelled", "max_iterations", "token_budget", "stalled", "cut_off", "refused":
        run = desk.agent.get(status) if status in AT_A_LIMIT else desk.agent.resume(status)
        assert run.status == status
        assert_valid_history(run.messages)
        assert runs(url, "show", status)[1].startswith(f"{status}: {status}")
    assert [gist(result) for result in desk.agent.resume("cancelled").results] == ["pay 26", "cancelled"]
    assert finish(desk, "completed")[2:] == ["pay 10", "refund 11", "execution", "validation"]
    run = desk.agent.resume("completed")
    assert (run.usage.total_tokens, [image.data for image in run.results[1].media]) == (36, [PNG])
    assert base64.b64encode(PNG).decode() in str(run.to_messages("anthropic"))
    assert desk.effects == []


def test_runs_that_wait_for_nobody_resume(desk):
    assert finish(desk, "created") == ["pay 12"]
    assert finish(desk, "failed") == ["pay 25"]
    assert finish(desk, "approved") == ["refund 17"]
    assert finish(desk, "denied") == ["permission"]
    assert "Too late." in desk.agent.resume("denied").results[0].content
    assert finish(desk, "settled") == ["pay 4"]
    assert finish(desk, "crashed-idempotent") == ["sync 2"]
    assert desk.effects == [
        ("pay", 12, "created:1:0"),
        ("refund", 17, "approved:1:0"),
        ("pay", 4, "settled:1:0"),
        ("sync", 2, "crashed-idempotent:1:0"),
    ]


def test_runs_that_wait_for_approval_take_the_keys_that_people_were_given(desk):
    run = desk.agent.resume("waiting")
    assert run.caller == ANN
    assert waiting(run) == [
        ("waiting:1:1", "approval", {"cents": 14, "note": "none"}),
        ("waiting:1:2", "approval", {"cents": 15, "note": "none"}),
    ]
    assert finish(desk, "waiting", approve=["waiting:1:1", "waiting:1:2"]) == [
        *["pay 13", "refund 14", "refund 15", "pay 16"]
    ]
    assert finish(desk, "odd:id~2@x", approve=["odd:id~2@x:1:0"]) == ["refund 20"]
    assert finish(desk, "factory", approve=["factory:1:0"]) == ["book f530bcbbd46d49fba29d40cad55a0d79"]
    assert finish(desk, "sub-agent", approve=["sub-agent:1:0:agent:1:1"]) == ["Done."]
    assert [key for *_, key in desk.effects] == [
        *["waiting:1:1", "waiting:1:2", "waiting:1:3", "odd:id~2@x:1:0", "factory:1:0", "sub-agent:1:0:agent:1:1"]
    ]


def test_an_answer_to_the_first_round_does_not_decide_the_second(desk, url):
    assert desk.agent.resume("second-round", approve=["second-round:1:0"]).status == "paused"
    assert runs(url, "approve", "again")[0] != 0
    assert [pending.key for pending in desk.call("refund", "again", cents=47).pending] == ["again~2"]
    assert desk.effects == []
    assert finish(desk, "second-round", approve=["second-round:1:0~2"]) == ["refund 19"]
    decide(url, "approve", "again~2")
    assert gist(desk.call("refund", "again", cents=47)) == "refund 47"
    assert desk.effects == [("refund", 19, "second-round:1:0"), ("refund", 47, "again")]


@pytest.mark.parametrize("chosen", ["k", "k~2"])
def test_a_key_that_looks_like_a_second_round_is_a_call_of_its_own(desk, url, chosen):
    amounts = {"k": 48, "k~2": 49}
    (pending,) = desk.call("refund", chosen, cents=amounts[chosen]).pending
    decide(url, "approve", pending.key)
    for key, cents in amounts.items():
        desk.call("refund", key, cents=cents)
    assert desk.effects == [("refund", amounts[chosen], chosen)]


def test_runs_in_doubt_wait_for_a_person(desk):
    assert waiting(desk.agent.resume("crashed")) == [("crashed:1:0", "outcome", {"cents": 1})]
    assert waiting(desk.agent.resume("in-doubt")) == [("in-doubt:1:0", "outcome", {"cents": 3})]
    assert finish(desk, "crashed", settle={"crashed:1:0": Happened("found")}) == ["found"]
    assert finish(desk, "in-doubt", settle={"in-doubt:1:0": NotHappened()}) == ["pay 3"]
    assert desk.effects == [("pay", 3, "in-doubt:1:0")]


def test_a_run_remembers_the_write_whose_outcome_is_unknown(desk):
    first, _, repeat = desk.agent.resume("unknown", approve=["unknown:2:0"]).results
    assert first.error.outcome_unknown and repeat.error.outcome_unknown
    assert desk.effects == [("refund", 24, "unknown:2:0")]


def test_keys_that_ended_give_their_results(desk, url):
    keys = ["done", "a:0", "a~2", "a@b", "a%40b", "done", "x:1~3@y", "größe 1"]
    callers = [None, None, None, None, None, "ann", ANN, None]
    for cents, (key, caller) in enumerate(zip(keys, callers, strict=True), 30):
        assert gist(desk.call("pay", key, caller=caller, cents=cents)) == f"pay {cents}"
        assert gist(desk.call("pay", key, caller=caller, cents=1)) == "validation"
    assert [image.data for image in desk.call("chart", "chart").media] == [PNG]
    assert "No such amount." in desk.call("pay", "refused", cents=-1).content
    assert gist(desk.call("pay", "happened", cents=42)) == "by hand"
    assert "Too late." in desk.call("refund", "denied", cents=46).content
    assert [gist(result) for result in desk.batch("batch~2", ("pay", 53), ("pay", 54))] == ["pay 53", "pay 54"]
    assert desk.effects == []


def test_keys_that_have_not_ended_go_on(desk, url):
    anns = "ann%40shop%3Aeu~2@w:1~x@y"
    request = prompt([["pay", {"cents": 55}], ["refund", {"cents": 56}]])
    assert waiting(desk.call("refund", "waiting", cents=43))[0][:2] == ("waiting", "approval")
    assert waiting(desk.call("clerk", "clerk", request=request))[0][:2] == ("clerk:agent:1:1", "approval")
    for key in "waiting", anns, "factory", "clerk:agent:1:1":
        decide(url, "approve", key)
    for _ in range(2):
        assert gist(desk.call("pay", "no-effect", cents=40)) == "pay 40"
        assert gist(desk.call("refund", "waiting", cents=43)) == "refund 43"
        assert gist(desk.call("refund", "w:1~x@y", caller=ANN, cents=44)) == "refund 44"
        assert gist(desk.call("refund", "approved", cents=45)) == "refund 45"
        assert gist(desk.call("book", "factory")) == "book 393c2b51ba864fa892dc4062775628af"
        assert gist(desk.call("clerk", "clerk", request=request)) == "Done."
    keys = ["no-effect", "waiting", anns, "approved", "factory", "clerk:agent:1:1"]
    assert [key for *_, key in desk.effects] == keys


def test_keys_in_doubt_wait_for_a_person(desk, url):
    assert desk.call("pay", "crashed", cents=5).error.outcome_unknown
    assert desk.call("pay", "unknown", cents=41).error.outcome_unknown
    assert desk.effects == []
    decide(url, "settle", "crashed", "--not-happened")
    decide(url, "settle", "unknown", "--happened", "--output", '"found"')
    decide(url, "settle", "open-ended", "--happened", "--output", '"exported"')
    assert gist(desk.call("pay", "crashed", cents=5)) == "pay 5"
    assert gist(desk.call("pay", "unknown", cents=41)) == "found"
    assert gist(desk.call("export", "open-ended", cents=6)) == "exported"
    assert desk.effects == [("pay", 5, "crashed")]


def test_a_batch_goes_on_and_its_key_still_refuses_another(desk, url):
    decide(url, "approve", "batch:1")
    other = desk.batch("batch", ("pay", 50), ("refund", 51), ("pay", 99))
    assert [gist(result) for result in other] == ["validation"] * 3
    same = desk.batch("batch", ("pay", 50), ("refund", 51), ("pay", 52))
    assert [gist(result) for result in same] == ["pay 50", "refund 51", "pay 52"]
    assert desk.effects == [("refund", 51, "batch:1"), ("pay", 52, "batch:2")]


def test_an_mcp_client_finds_its_waiting_call(desk, url):
    pytest.importorskip("mcp")
    key = "mcp-a130cf9318ccbb1f534904079acc6cca"
    assert desk.over_mcp("refund", 58).meta["toolrail/pending"] == [key]
    decide(url, "approve", key)
    assert not desk.over_mcp("refund", 58).is_error
    assert desk.effects == [("refund", 58, key)]


def test_a_framework_replays_a_write_and_keeps_asking_once_it_has_asked(desk):
    pytest.importorskip("langgraph")
    assert "pay 57" in desk.in_langchain("paid", "pay", 57)["messages"][-1].content
    desk.limit = 1000
    assert desk.in_langchain("asked", "credit", 500)["__interrupt__"]
    assert desk.effects == []
    assert "credit 500" in desk.in_langchain("never asked", "credit", 500)["messages"][-1].content


def test_the_list_has_every_run_and_every_call_that_waits_and_pruning_spares_those(url):
    def listed():
        lines = runs(url, "list", "--limit", "100")[1].splitlines()
        pending = [line for line in lines if line.startswith("Waits for")]
        return len(lines) - len(pending), pending

    count, pending = listed()
    assert (count, len(pending)) == (21, 22)
    decide(url, "prune", "--days", "0")
    assert listed()[0] < count
    assert listed()[1] == pending
