"""A checkpoint shows each edit of the audit, and raises no alarm for what the journal itself does."""

import io
import json
from contextlib import closing
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from tests.clocks import Clock
from tests.journal.frozen.dumps import restore
from tests.support import call
from toolrail import Journal, ToolExecutor, UsageError, tool
from toolrail.cli import app
from toolrail.journal import checkpoints, database
from toolrail.journal.content import blank_event
from toolrail.journal.tables import events

DAY = 86_400


@tool(approve=True)
def pay(to: str):
    return "paid"


class Audited:
    """Ann, Cem and Ann again have each had a payment approved, a day apart. Each has four events."""

    def __init__(self, location, file):
        self.clock, self.file = Clock(0), file
        self.journal = Journal(location, clock=self.clock)
        self.executor = ToolExecutor([pay], journal=self.journal)
        for caller in "ann", "cem", "ann":
            self.pay(caller)

    def pay(self, caller):
        self.clock.now += DAY
        options = {"key": str(self.clock.now), "caller": caller}
        self.executor.approve(*self.executor.execute(call("pay", to="Zoë"), **options).pending, by="bob")
        self.executor.execute(call("pay", to="Zoë"), **options)

    def sql(self, statement):
        self.journal._database.transact(lambda connection: connection.execute(statement))

    def change(self, id, **values):
        self.sql(events.update().where(events.c.id == id).values(values))

    def forge(self, type, details, **rest):
        body = json.dumps({"arguments": {}, "details": details, **rest})
        self.sql(events.insert().values(row(type=type, at=self.clock.now, body=body)))

    def verify(self):
        return self.journal.verify(self.file)

    def problem(self):
        result = self.verify()
        assert bool(result) == (result.problem is None)
        return result.problem, result.event_id


def row(**values):
    empty = json.dumps({"arguments": {}, "details": {}})
    return {"type": "approved", "at": 3 * DAY, "key": "k", "name": "pay", "actor": "eve", "body": empty} | values


@pytest.fixture
def unchecked(journal_url, tmp_path):
    audited = Audited(journal_url, tmp_path / "checkpoint.txt")
    with closing(audited.journal):
        yield audited


@pytest.fixture
def audited(unchecked):
    unchecked.journal.checkpoint(unchecked.file)
    return unchecked


def test_a_change_to_any_column_is_found_and_the_first_is_named(audited):
    body = json.dumps({"arguments": {"to": "Eve"}, "details": {}})
    changes = row(type="denied", at=5.0, name="wire", body=body, caller="eve", tenant="acme", run_id="run")
    assert {"id", *changes} == set(events.c.keys())
    assert audited.problem() == (None, None)
    for id, (column, value) in zip(range(12, 0, -1), changes.items(), strict=False):
        audited.change(id, **{column: value})
        assert audited.problem() == ("changed", id)


@pytest.mark.parametrize("ids", [[1], [6, 7], [12], range(1, 13)])
def test_a_removed_event_is_found(audited, ids):
    audited.sql(events.delete().where(events.c.id.in_(ids)))
    assert audited.problem() == ("removed", ids[0])


def test_an_event_that_is_put_into_the_past_is_found(unchecked):
    unchecked.sql(events.delete().where(events.c.id == 6))  # As a transaction that was rolled back leaves it.
    unchecked.journal.checkpoint(unchecked.file)
    for id in 100, 6, -1:
        unchecked.sql(events.insert().values(row(id=id, at=DAY)))
        assert unchecked.problem() == ("inserted", id)


def test_new_events_erasure_and_pruning_verify_and_are_reported(audited, tmp_path):
    audited.pay("ann")
    audited.journal.erase(caller="ann", by="dpo")
    audited.journal.checkpoint(tmp_path / "later.txt")
    audited.journal.prune_events(2.5 * DAY, by="cron")
    result = audited.verify()
    assert (result.problem, result.intact, result.erased, result.pruned, result.newer) == (None, 4, 4, 4, 6)
    assert [(event.type, event.by) for event in result.removals] == [("erased", "dpo"), ("pruned", "cron")]
    for _ in range(2):  # The second takes the event of the first with it.
        audited.clock.now += 1
        audited.journal.prune_events(0)
        audited.pay("cem")
        assert audited.verify().pruned == 12
        assert audited.verify()
        assert audited.journal.verify(tmp_path / "later.txt")


def test_an_erased_event_still_shows_who_approved_it(audited):
    audited.journal.erase(caller="ann", by="dpo")
    audited.change(2, actor="eve")
    assert audited.problem() == ("changed", 2)


def test_an_imitation_of_erasure_needs_an_event_that_owns_up_to_it(audited):
    audited.journal.erase(caller="ann", by="dpo")
    audited.change(6, body=blank_event(json.dumps({"details": {}})))
    assert audited.problem() == ("changed", 6)
    audited.forge("erased", {"events": 0}, ranges=[[6, 6]])
    audited.forge("erased", {}, ranges="all")
    assert audited.problem() == ("changed", 6)
    audited.forge("erased", {"events": 1}, ranges=[[6, 6]])
    assert [(event.by, event.details["events"]) for event in audited.verify().removals] == [("dpo", 8), ("eve", 1)]


def test_an_imitation_of_pruning_cannot_pick_its_events(audited):
    audited.sql(events.delete().where(events.c.id == 6))
    audited.forge("pruned", {"until": 3 * DAY, "events": 1})
    assert audited.problem() == ("removed", 6)


def test_an_erasure_during_the_verification_is_no_alarm(audited, monkeypatch):
    monkeypatch.setattr(database, "_PAGE", 4)

    def erase_once(done, total):
        audited.journal.erase(caller="ann", by="dpo")

    assert audited.journal.verify(audited.file, on_progress=erase_once).erased == 8


def test_calls_go_on_while_a_checkpoint_is_taken(unchecked):
    unchecked.journal.checkpoint(unchecked.file, on_progress=lambda done, total: unchecked.pay("cem"))
    result = unchecked.verify()
    assert (result.problem, result.intact, result.newer) == (None, 12, 8)


@pytest.mark.parametrize("commits_in_time", [True, False])
def test_a_lower_id_that_commits_late_is_no_alarm(postgres, tmp_path, monkeypatch, commits_in_time):
    url = postgres.new_database()
    audited, other = Audited(url, tmp_path / "checkpoint.txt"), Journal(url)

    def insert_and_linger(connection):
        connection.execute(events.insert().values(row()))
        audited.pay("cem")
        if commits_in_time:
            still_time = SimpleNamespace(monotonic=lambda: 0, sleep=lambda _: connection.commit())
            monkeypatch.setattr(checkpoints, "time", still_time)
        else:
            monkeypatch.setattr(checkpoints, "WAIT_SECONDS", 0)
        audited.journal.checkpoint(audited.file)

    with closing(audited.journal), closing(other):
        other._database.transact(insert_and_linger)
        result = audited.verify()
    assert (result.problem, result.intact, result.newer) == ((None, 17, 0) if commits_in_time else (None, 16, 1))


def test_the_events_of_format_2_are_covered(journal_url, tmp_path):
    restore("format_2.sql", journal_url)
    with closing(Journal(journal_url)) as journal:
        journal.checkpoint(tmp_path / "checkpoint.txt")
        count = len(list(journal.events()))
        erased = journal.erase(caller="ann", tenant="acme", containing="61", by="dpo").events
        result = journal.verify(tmp_path / "checkpoint.txt")
        assert (result.problem, result.intact, result.erased) == (None, count - erased, erased)
        assert erased
        journal._database.transact(lambda connection: connection.execute(events.update().values(actor=sa.null())))
        assert journal.verify(tmp_path / "checkpoint.txt").problem == "changed"


def test_a_damaged_file_is_refused_and_one_that_an_editor_saved_is_read(tmp_path):
    audited = Audited(tmp_path / "journal.db", tmp_path / "checkpoint.txt")
    digest = audited.journal.checkpoint(audited.file)
    with pytest.raises(UsageError, match="File exists"):
        audited.journal.checkpoint(audited.file)
    text = audited.file.read_text()
    lines = text.splitlines(keepends=True)
    assert lines[-1] == f"sha256 {digest}\n"
    audited.file.write_bytes(f"{text}\n".replace("\n", " \r\n").encode("utf-8-sig"))
    assert audited.verify().intact == 12
    for content, message in [
        ("".join(lines[:-1]).encode(), "cut short or changed"),
        ("".join(lines[:3] + lines[4:]).encode(), "cut short or changed"),
        (text.encode("utf-16"), "save it as UTF-8"),
        (b"", "not a checkpoint"),
    ]:
        audited.file.write_bytes(content)
        with pytest.raises(UsageError, match=message):
            audited.verify()


def test_an_empty_audit_has_a_checkpoint_too(tmp_path):
    journal, text = Journal(None), io.StringIO()
    journal.checkpoint(text)
    (tmp_path / "checkpoint.txt").write_text(text.getvalue())
    assert journal.verify(tmp_path / "checkpoint.txt")


def test_the_command_exits_with_1_for_an_edited_audit(tmp_path, capsys):
    def audit(*arguments):
        with pytest.raises(SystemExit) as exit_:
            app(["audit", *arguments, "--journal", str(tmp_path / "journal.db")])
        return exit_.value.code, capsys.readouterr().out

    audited = Audited(tmp_path / "journal.db", tmp_path / "checkpoint.txt")
    audited.file.write_text(audit("--checkpoint")[1])
    audited.journal.erase(caller="cem", by="dpo")
    code, printed = audit("--verify", str(audited.file))
    assert (code, printed.splitlines()[-1]) == (0, "  Event 13, 1970-01-04 00:00 UTC: dpo erased 4 events, caller cem")
    audited.change(2, actor="eve")
    code, printed = audit("--verify", str(audited.file))
    assert (code, printed.splitlines()[0]) == (1, "Event 2 has been changed since the checkpoint.")
    with pytest.raises(UsageError, match="whole audit"):
        app(["audit", "--checkpoint", "--caller", "ann"])
