"""What a process keeps of what it has decoded is never stale, never shared with a user, and soon gone."""

from contextlib import closing

import pytest

from tests.clocks import Clock
from tests.support import call, eventually
from toolrail import Agent, Journal, Reply, ToolExecutor, tool
from toolrail.journal import call_rows, recent
from toolrail.journal.conversations import Conversations
from toolrail.testing import ScriptedModel

LONG = recent.MIN_ITEMS + 4


class Echo:
    async def respond(self, request):
        return Reply(request.messages[-1]["content"].upper())


@pytest.fixture(autouse=True)
def no_hurry(monkeypatch):
    monkeypatch.setattr(recent, "KEEP_SECONDS", 600)


@pytest.fixture
def journal(journal_url):
    with closing(Journal(journal_url, clock=Clock())) as journal:
        yield journal


@pytest.fixture
def elsewhere(journal_url, journal):
    """The same journal, as another process has it."""
    with closing(Journal(journal_url, clock=journal.now)) as other:
        yield other


def chat(journal):
    return Agent(Echo(), ToolExecutor([], journal=journal))


def talk(journal, word, **options):
    runs = [chat(journal).run(f"{word} {n}", conversation="c", run_id=f"r{n}", **options) for n in range(LONG)]
    return runs[-1]


def desk(journal, word="first"):
    turns = [[call("pay", order=f"{word} {n}") for n in range(LONG)], "ok"]
    pay = tool(lambda order="": "paid", name="pay", approve=True)
    return Agent(ScriptedModel(turns), ToolExecutor([pay], journal=journal))


def test_a_message_reads_only_the_latest_runs_of_its_conversation(journal, elsewhere, monkeypatch):
    talk(journal, "hello")
    with monkeypatch.context() as patch:
        patch.delattr(Conversations, "steps_up_to")
        run = chat(journal).run("again", conversation="c")
    assert len(run.messages) == 2 * LONG + 2
    assert run.messages == chat(elsewhere).get(run).messages


def test_changing_the_messages_of_a_run_does_not_change_its_conversation(journal):
    last = talk(journal, "hello")
    for run in last, chat(journal).get(last), chat(journal).get(last):
        run.messages[0]["content"] = "changed"
    assert chat(journal).run("again", conversation="c").messages[0]["content"] == "hello 0"


def test_a_conversation_that_was_erased_elsewhere_is_gone_here(journal, elsewhere):
    last = talk(journal, "private")
    elsewhere.erase(conversation="c", by="bob")
    agent = chat(journal)
    runs = [agent.get(f"r{n}") for n in reversed(range(LONG))]
    runs += [agent.run(text, conversation="c") for text in ("a", "b", "c")]
    assert "private" in str(last.messages)
    assert "private" not in str([run.messages for run in runs]).lower()


def test_runs_and_calls_that_have_the_names_of_pruned_ones_get_nothing_of_theirs(journal, elsewhere):
    talk(journal, "private")
    desk(journal).cancel(desk(journal).run("go", run_id="r"))
    versions = [record.version for record in journal.calls(run_id="r")]
    journal.now.now += 10
    elsewhere.prune(0)
    last = talk(elsewhere, "public", caller="ann")
    desk(elsewhere).cancel(desk(elsewhere, "second").run("go", run_id="r"))
    assert chat(journal).get(last).messages == last.messages
    assert [record.version for record in journal.calls(run_id="r")] == versions
    assert journal.calls(run_id="r") == elsewhere.calls(run_id="r")


def test_calls_that_were_erased_elsewhere_are_gone_here(journal, elsewhere):
    run = desk(journal).cancel(desk(journal, "private").run("go", caller="ann"))
    assert "private" in str(journal.calls(run_id=run.id))
    elsewhere.erase(caller="ann", by="bob")
    assert "private" not in str(journal.calls(run_id=run.id))


def test_a_list_is_of_one_moment_though_its_calls_change_while_it_is_read(journal, elsewhere, monkeypatch):
    run, other = desk(journal).run("go"), desk(elsewhere).executor
    journal.calls(run_id=run.id)
    other.approve(run.pending[1])

    def after_two_denials(*arguments):
        monkeypatch.undo()
        for pending in run.pending[:2]:
            other.deny(pending)
        return call_rows.rows_among(*arguments)

    monkeypatch.setattr(call_rows, "rows_among", after_two_denials)
    assert [record.state for record in journal.calls(run_id=run.id)[:3]] == ["denied", "denied", "waiting"]


def test_an_erasure_here_leaves_nothing_in_memory(journal):
    talk(journal, "private")
    assert journal.recent.values
    journal.erase(conversation="c", by="bob")
    assert not journal.recent.values


def test_values_are_forgotten_though_nobody_comes_back(monkeypatch):
    monkeypatch.setattr(recent, "KEEP_SECONDS", 0.01)
    kept = recent.Recent()
    for _ in range(2):
        kept.keep({"key": "private"}, 7)
        eventually(lambda: not kept.values)


def test_it_holds_no_more_than_its_size():
    kept = recent.Recent()
    for key, size in ("a", recent.MAX_SIZE), ("b", 1), ("c", 1), ("d", recent.MAX_SIZE + 1):
        kept.keep({key: None}, size)
    assert list(kept.values) == ["b", "c"]
