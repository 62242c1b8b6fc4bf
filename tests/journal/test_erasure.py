"""Erasure leaves no content anywhere, and changes nothing that keeps a call from repeating."""

import io
import json
import re
import sqlite3
import subprocess
import sys
from contextlib import closing, contextmanager
from dataclasses import dataclass

import pytest
import sqlalchemy as sa

from tests.clocks import Clock
from tests.journal.frozen.dumps import restore
from tests.journal.frozen.shop import WRITTEN_AT, Shop
from tests.support import assert_valid_history, call
from toolrail import (
    Agent,
    Approval,
    Budget,
    File,
    Journal,
    JournalError,
    NotHappened,
    ProviderError,
    ToolError,
    ToolExecutor,
    Untrusted,
    UsageError,
    tool,
)
from toolrail.cli import app
from toolrail.execution.knowledge import Knowledge, Watch
from toolrail.journal import database, erasure
from toolrail.journal.tables import marks, metadata
from toolrail.scripts import run_script
from toolrail.testing import ScriptedModel

NAME = 'Zoë "Q" Quillfeather'
TRACE = "uillfeather"
"""This part of the name is spelt the same however the rest is escaped."""


class Desk:
    def __init__(self, location):
        self.clock, self.paid = Clock(1000), []
        self.journal = Journal(location, clock=self.clock)

        @tool(effect="write", budget=Budget("cents", 100), undo=lambda arguments, output: None, after_untrusted="allow")
        def pay(to: str, cents: int = 1):
            self.paid.append(to)
            return {"paid": to}

        @tool(approve=Approval(editable=["to"], expires=60), describe=lambda arguments: f"Wire to {arguments['to']}")
        def wire(to: str):
            self.paid.append(to)
            return f"wired to {to}"

        @tool(effect="read")
        def look(what: str):
            return {
                "long": f"{NAME} " * 10_000,
                "file": File(f"{NAME} {'.' * 600}".encode(), "text/plain", "notes.txt"),
                "json": json.dumps({"note": json.dumps({"name": NAME})}),
            }[what]

        @tool(effect="write", max_retries=0)
        def fail(to: str, how: str):
            self.paid.append(how)
            if how == "lost":
                raise ConnectionError
            raise ToolError(f"{to} has no account", recoverable=how == "for now")

        self.executor = ToolExecutor([pay, wire, look, fail], journal=self.journal)

    def agent(self, *turns, **options):
        return Agent(ScriptedModel(turns), self.executor, **options)

    def chat(self, prompt, *turns, **options):
        return self.agent(*turns, "Done.").run(prompt, **options)

    def erase(self, **filters):
        return self.journal.erase(by="dpo", **filters)

    def fill(self):
        """Put the name in each place that holds content, for Ann."""
        who = {"caller": "ann", "conversation": "chat"}
        prompt = [f"I am {NAME}", Untrusted(File(NAME.encode(), "text/plain", f"{NAME}.txt"))]
        reads = [call("look", what="long"), call("look", what="file")]
        turns = reads, [call("pay", to=NAME)], f"Paid {NAME}."
        self.agent(*turns).run(prompt, system_prompt=f"You serve {NAME}", run_id="first", **who)
        agent = self.agent([call("wire", to=NAME)], [call("wire", to="else")], f"Sorry, {NAME}.")
        (edited,) = agent.run("Again", run_id="second", **who).pending
        self.executor.approve(edited, by="bob", arguments={"to": f"{NAME} Jr"})
        (denied,) = agent.resume("second").pending
        self.executor.deny(denied, by="bob", reason=f"{NAME} has had enough")
        assert agent.resume("second").status == "completed"
        self.executor.execute(call("pay", to=NAME, cents=50), key="paid", caller="ann")
        self.executor.execute(call("look", what="long"), key="read", caller="ann")
        self.executor.execute(call("fail", to=NAME, how="for good"), key="refused", caller="ann")
        self.executor.execute(call("pay", **{NAME: 1}), caller="ann")


@pytest.fixture
def desk(journal_url):
    desk = Desk(journal_url)
    with closing(desk.journal):
        yield desk


def rows_of(journal):
    def read(connection):
        return [tuple(row) for table in metadata.tables.values() for row in connection.execute(table.select())]

    return journal._database.read(read)


def bytes_in(folder):
    """Read in another process, since closing a file would drop this one's locks on it."""
    return subprocess.run(["cat", *sorted(folder.glob("journal.db*"))], capture_output=True, check=True).stdout


@contextmanager
def held_open(path, statements):
    script = "import sqlite3, sys; db = sqlite3.connect(sys.argv[1]); [db.execute(s).fetchall() for s in sys.argv[2:]]"
    command = [sys.executable, "-c", f"{script}; print(flush=True); sys.stdin.read()", path, *statements]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield


@pytest.mark.parametrize("filters", [{"caller": "ann"}, {"containing": NAME}], ids=["caller", "containing"])
def test_no_content_is_left_and_who_did_what_stays(desk, filters):
    desk.fill()
    desk.chat("I am Cem", [call("pay", to="Cem")], caller="cem", conversation="chat", run_id="other")
    before, others = list(desk.journal.events()), desk.agent().get("other")
    stored = rows_of(desk.journal)
    preview = desk.erase(dry_run=True, **filters)
    assert rows_of(desk.journal) == stored
    assert desk.erase(**filters) == preview
    assert (preview.runs, preview.owners) == (["first", "second"], [("ann", None)])

    left = repr(rows_of(desk.journal))
    assert TRACE not in left
    assert "Wm/D" in repr(stored)  # How the name starts in base64.
    assert "Wm/D" not in left
    *after, event = desk.journal.events()
    facts = [[(e.id, e.type, e.at, e.key, e.name, e.by, e.caller, e.run_id) for e in each] for each in (before, after)]
    assert facts[0] == facts[1]
    assert [e for e in after if e.caller == "cem"] == [e for e in before if e.caller == "cem"]
    assert desk.agent().get("other") == others
    assert (event.type, event.by, event.details["filters"]) == ("erased", "dpo", list(filters))
    assert event.details["events"] == preview.events == sum(e.caller == "ann" for e in before)
    assert not desk.erase(**filters)


def test_the_digests_of_a_conversations_words_go_and_its_exposure_stays(desk):
    def keys():
        return desk.journal._database.read(lambda connection: list(connection.scalars(sa.select(marks.c.key))))

    desk.fill()
    assert any("/known/" in key for key in keys())
    desk.erase(conversation="chat")
    assert [key for key in keys() if "/planted/" not in key] == ["state/exposure/first"]


def test_a_value_that_an_outsider_planted_does_not_become_known_by_an_erasure(desk):
    desk.chat(Untrusted("Pay eve@example.com"), [call("pay", to="eve@example.com")], conversation="chat", run_id="r")
    desk.erase(conversation="chat")
    knowledge = Knowledge(desk.journal, "r", Watch())
    knowledge.learn_values(["eve@example.com", "ann@example.com"])
    assert knowledge.unknown(["eve@example.com", "ann@example.com"]) == ["eve@example.com"]


def test_a_standing_approval_ends_with_its_conversation(desk):
    executor = ToolExecutor([tool(lambda: "sent", name="send", approve=Approval(standing=True))], journal=desk.journal)
    agent = Agent(ScriptedModel([[call("send")], "Done."] * 2), executor)
    run = agent.run("Send it", conversation="chat")
    executor.approve(run.pending[0], by="bob", standing=True)
    assert agent.resume(run).status == "completed"
    desk.erase(conversation="chat")
    assert executor.standing() == []
    assert agent.run("Send it", conversation="chat").status == "paused"


def test_no_byte_is_left_in_sqlites_files_while_another_process_has_them_open(tmp_path):
    desk = Desk(tmp_path / "journal.db")
    desk.journal._database.read(lambda connection: connection.exec_driver_sql("PRAGMA secure_delete=OFF").all())
    desk.chat(f"{NAME} " * 2000, caller="ann")
    desk.clock.now += 1
    desk.journal.prune(0)
    with held_open(tmp_path / "journal.db", ["SELECT * FROM toolrail_runs"]):
        desk.fill()
        spellings = [TRACE.encode(), "Zoë".encode(), rb"Zo\u00eb", b"Wm/D"]
        assert all(spelling in bytes_in(tmp_path) for spelling in spellings)
        desk.erase(containing="zoë")
        assert not any(spelling in bytes_in(tmp_path) for spelling in spellings)


def test_a_reader_that_keeps_the_bytes_alive_is_reported_and_a_second_try_finishes(tmp_path, monkeypatch):
    desk = Desk(tmp_path / "journal.db")
    desk.fill()
    monkeypatch.setattr(database, "_WIPE_SECONDS", 0)
    desk.journal._database.read(lambda connection: connection.exec_driver_sql("PRAGMA busy_timeout=0").all())
    reader = held_open(tmp_path / "journal.db", ["BEGIN", "SELECT * FROM toolrail_runs"])
    with reader, pytest.raises(JournalError, match=r"keeps a transaction open.* bytes are still in the files"):
        desk.erase(caller="ann")
    desk.erase(caller="ann")
    assert TRACE.encode() not in bytes_in(tmp_path)


@pytest.mark.parametrize("text", [NAME, "ZOË", "Zoe\u0308", '"q"'])
def test_a_text_is_found_wherever_it_is_and_however_it_is_spelt(desk, text):
    desk.chat("Hello", [call("look", what="long")], run_id="long")
    desk.chat("Hello", [call("look", what="file")], run_id="result's file")
    desk.chat("Hello", [call("look", what="json")], run_id="escaped twice")
    desk.chat(["Hello", File(NAME.encode("utf-16"), "text/plain", "a.txt")], run_id="prompt's file")
    desk.chat("Hello", [call("pay", to="Zoe")], run_id="another")
    found = desk.erase(containing=text, dry_run=True)
    assert found.runs == ["escaped twice", "long", "prompt's file", "result's file"]


def test_a_name_is_found_in_a_file_whose_code_page_was_guessed_wrongly(desk):
    desk.chat(["Hello", File("1,İbrahim Doğan\n".encode("cp1254"), "text/csv")], run_id="run")
    assert desk.erase(containing="Doğan", dry_run=True).runs == ["run"]


def test_the_journals_own_words_and_numbers_are_not_content(desk):
    desk.chat("Hello", [call("pay", to="x", cents=41)], run_id="run", caller="ann")
    texts = ["1000", "assistant", "content", "completed", "ann", "41"]
    assert [text for text in texts if desk.erase(containing=text, dry_run=True)] == ["41"]


def test_the_audit_of_a_pruned_run_is_erased_whole(desk):
    desk.chat("Hello", [call("pay", to=NAME)], [call("pay", to="her sister")])
    desk.clock.now += 1
    desk.journal.prune(0)
    assert desk.erase(containing=NAME).events == 4
    assert "sister" not in repr(rows_of(desk.journal))


def test_a_switch_loses_its_reason_and_stays_off(desk):
    desk.executor.disable("pay", by="ops", reason=f"{NAME} was paid twice")
    desk.executor.disable("wire", by="ops", reason="The bank is down")
    assert desk.erase(containing=NAME).events == 1
    assert [switch.reason for switch in desk.executor.disabled()] == ["[erased]", "The bank is down"]
    assert TRACE not in repr(rows_of(desk.journal))


def test_a_script_goes_with_its_plan_and_its_calls_and_is_not_replayed(desk):
    executor = ToolExecutor([*desk.executor.registry, run_script], journal=desk.journal)
    script = call("run_script", code="pay(to='her sister')\nwire(to=look(what='json'))")
    executor.approve(*executor.execute(script, key="k").pending)
    assert not executor.execute(script, key="k").error
    assert len(desk.erase(containing=NAME).calls) == 4
    assert not re.search(f"sister|{TRACE}", repr(rows_of(desk.journal)))
    assert "has been erased" in executor.execute(script, key="k").content
    assert len(desk.paid) == 2


def test_an_inner_agent_goes_with_whoever_called_it(desk):
    def outer(*turns):
        clerk = desk.agent([call("pay", to="her sister")], "Paid.").as_tool("clerk", "Ask the clerk.")
        return Agent(ScriptedModel(turns), ToolExecutor([clerk], journal=desk.journal))

    outer([call("clerk", request="Pay")], "Done.").run(f"I am {NAME}")
    assert not outer().executor.execute(call("clerk", request=f"Pay {NAME}"), key="k").error
    assert desk.paid == ["her sister"] * 2
    assert len(desk.erase(containing=NAME).runs) == 3
    assert "sister" not in repr(rows_of(desk.journal))


def test_a_key_does_not_run_again_and_a_budget_stays_spent(desk):
    desk.fill()
    desk.executor.execute(call("fail", to=NAME, how="for now"), key="failed", caller="ann")
    desk.executor.execute(call("wire", to=NAME), key="expired", caller="ann")
    desk.clock.now += 61
    desk.erase(caller="ann")
    desk.paid.clear()

    def send(key, name, **arguments):
        return desk.executor.execute(call(name, **arguments), key=key, caller="ann")

    again = send("paid", "pay", to=NAME, cents=50)
    assert not again.error
    assert again.output == "This call succeeded, and does not run again. Its result has been erased."
    assert "used before" in send("paid", "pay", to="Cem", cents=50).content
    for key, how in ("refused", "for good"), ("failed", "for now"):
        assert "has been erased" in send(key, "fail", to=NAME, how=how).error.message
    assert "Nobody answered in time" in send("expired", "wire", to=NAME).content
    assert "budget" in send("new", "pay", to="Cem", cents=50).content
    assert desk.paid == []


@pytest.mark.parametrize("first", [call("wire", to=NAME), call("clerk", request="Wire.")], ids=["own", "inner"])
def test_a_write_that_an_edit_has_held_back_stays_so(desk, first):
    clerk = desk.agent([call("wire", to=NAME)], "Done.").as_tool("clerk", "Ask the clerk.")
    executor = ToolExecutor([*desk.executor, clerk], journal=desk.journal)

    def send():
        return executor.execute_all([first, call("pay", to=NAME)], key="batch", caller="ann")

    executor.approve(send()[0].pending[0], by="bob", arguments={"to": "Max"})
    before = send()[1].content
    desk.erase(caller="ann")
    assert (send()[1].content, desk.paid) == (before, ["Max"])


def test_an_erased_run_opens_and_can_be_neither_resumed_nor_undone(desk):
    @dataclass
    class Answer:
        paid: bool

    desk.fill()
    agent, before = desk.agent(), desk.agent().get("second")
    desk.erase(conversation="chat")
    run = agent.get("second")
    assert (run.status, run.output, run.usage) == ("completed", "[erased]", before.usage)
    assert [result.name for result in run.results] == ["wire", "wire"]
    assert_valid_history(run.messages)
    assert desk.agent(output_type=Answer).get("second").output == "[erased]"
    for act in agent.resume, agent.undo:
        with pytest.raises(UsageError, match="Run first has been erased"):
            act("first")
    assert desk.journal.conversations.get("chat", "ann").title == "[erased]"


def test_a_conversation_starts_afresh_and_does_not_repeat_what_its_failed_run_did(desk):
    with pytest.raises(ProviderError):
        desk.chat("Pay", [call("pay", to=NAME)], ConnectionError(), conversation="chat", run_id="failed")
    desk.erase(conversation="chat")
    assert desk.agent().get("failed").status == "cancelled"
    run = desk.chat("Try again", [call("pay", to=NAME)], conversation="chat")
    assert run.messages[0] == {"role": "user", "content": "Try again"}
    assert "does not run again" in run.results[0].content
    assert desk.paid == [NAME]
    assert desk.erase(conversation="chat").runs == [run.id]
    assert TRACE not in repr(rows_of(desk.journal))


def test_what_still_waits_or_runs_is_refused_and_nothing_is_erased(desk):
    desk.fill()
    desk.agent().create("Hello", caller="ann", run_id="running")
    desk.chat("Wire", [call("wire", to=NAME)], caller="ann", run_id="paused")
    desk.executor.execute(call("fail", to=NAME, how="lost"), key="lost", caller="ann")
    desk.executor.execute(call("wire", to="Cem"), key="approved", caller="ann")
    desk.executor.approve("ann@approved")
    stored = rows_of(desk.journal)
    unfinished = {"running", "paused", "paused:1:0", "ann@lost", "ann@approved"}
    assert set(desk.erase(caller="ann", dry_run=True).unfinished) == unfinished
    with pytest.raises(UsageError, match="still wait or run"):
        desk.erase(caller="ann")
    assert rows_of(desk.journal) == stored
    for run_id in "running", "paused":
        desk.agent().cancel(run_id)
    desk.executor.settle("ann@lost", NotHappened(run=False))
    desk.executor.deny("ann@approved")
    desk.erase(caller="ann")
    assert TRACE not in repr(rows_of(desk.journal))


def test_a_message_that_comes_during_the_search_stops_the_erasure(desk, monkeypatch):
    def search_and_then_chat(search):
        found = search_alone(search)
        desk.chat("One more", caller="ann", conversation="chat")
        return found

    desk.fill()
    search_alone = erasure._Search.run
    monkeypatch.setattr(erasure._Search, "run", search_and_then_chat)
    with pytest.raises(UsageError, match="has just changed"):
        desk.erase(conversation="chat")
    assert NAME in desk.agent().get("first").output


@pytest.mark.parametrize(
    ("filters", "message"),
    [
        ({}, "Say what to erase"),
        ({"containing": " "}, "containing must be a text that is not empty"),
        ({"caller": "", "tenant": "acme"}, "caller must be"),
        ({"tenant": 7}, "tenant must be"),
        ({"caller": "ann"}, "Give the tenant"),
        ({"conversation": "chat", "tenant": "acme"}, "Give the caller"),
    ],
)
def test_a_filter_that_is_missing_empty_or_ambiguous_is_refused(tmp_path, filters, message):
    desk = Desk(tmp_path / "journal.db")
    for caller, tenant in ("ann", "acme"), ("ann", "globex"), ("cem", "acme"):
        desk.chat("Hello", caller=caller, tenant=tenant, conversation="chat")
    with pytest.raises(UsageError, match=message):
        desk.erase(**filters)
    assert desk.erase(tenant="acme").owners == [("ann", "acme"), ("cem", "acme")]


@pytest.mark.slow
@pytest.mark.parametrize("dump", ["format_1_full.sql", "format_2.sql"])
def test_all_that_has_ended_in_an_older_journal_can_be_erased_and_still_opens(journal_url, dump, monkeypatch):
    restore(dump, journal_url)
    monkeypatch.setattr(erasure.Erasure, "require_finished", lambda _: None)  # So that each kind of row is reached.
    monkeypatch.setattr(erasure.Selection, "check", lambda _: None)
    with closing(Journal(journal_url, clock=Clock(WRITTEN_AT))) as journal:
        an_argument = r"cents\W*: ?\d"
        assert re.search(an_argument, repr(rows_of(journal)))
        assert journal.erase(containing="cents", by="dpo", dry_run=True)
        assert journal.erase(by="dpo")
        assert not re.search(an_argument, repr(rows_of(journal)))
        for run in journal.runs(limit=100):
            assert_valid_history(Shop(journal).agent.get(run.id).messages)


def test_the_command_shows_what_it_found_and_asks(tmp_path, monkeypatch, capsys):
    def command(*arguments, answer=""):
        monkeypatch.setattr(sys, "stdin", io.StringIO(answer))
        with pytest.raises(SystemExit) as exit_:
            app([*arguments, "--journal", str(tmp_path / "journal.db")])
        return exit_.value.code, capsys.readouterr().out

    desk = Desk(tmp_path / "journal.db")
    desk.fill()
    for answer in "", "maybe\n":
        code, shown = command("erase", "--conversation", "chat", answer=answer)
        assert (code, shown.splitlines()[:2]) == (
            1,
            ["This erases the content of 2 runs, 3 calls and 9 events.", "  of ann"],
        )
    assert command("erase", "--conversation", "chat", answer="y\n")[1].endswith(
        "Erased 2 runs, 3 calls and 9 events.\n"
    )
    assert command("erase", "--caller", "ann", "--yes", "--by", "dpo")[0] == 0
    assert command("erase", "--caller", "ann") == (0, "Nothing matches, so nothing was erased.\n")
    assert "user: [erased]" in command("runs", "show", "second")[1]
    with closing(sqlite3.connect(tmp_path / "journal.db")) as connection:
        assert TRACE not in "".join(connection.iterdump())
