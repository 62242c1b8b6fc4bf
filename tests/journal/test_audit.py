import csv
import json
from datetime import UTC, datetime

import pytest

from tests.clocks import Clock
from tests.support import call
from toolrail import Agent, Approval, Happened, Journal, ToolExecutor, UsageError, tool
from toolrail.journal import export
from toolrail.testing import ScriptedModel


def test_the_record_says_who_asked_decided_and_ran_what_and_outlives_pruning(journal_url):
    @tool(approve=Approval(editable=["cents"]))
    def pay(cents: int):
        raise ConnectionError

    clock = Clock(1000)
    journal = Journal(journal_url, clock=clock)
    executor = ToolExecutor([pay], journal=journal)
    executor.execute(call("pay", cent=9), key="k", caller="ann")
    (pending,) = executor.execute(call("pay", cents=9), key="k", caller="ann").pending
    clock.now = 2000
    executor.approve(pending, by="bob", arguments={"cents": 5})
    executor.execute(call("pay", cents=9), key="k", caller="ann")
    executor.settle(*executor.pending(), Happened(), by="cem")
    clock.now = 3000
    assert journal.prune(0) == (0, 1)
    assert [(each.type, each.by, each.at, each.arguments.get("cents")) for each in journal.events()] == [
        ("refused", "ann", 1000, None),
        ("requested", "ann", 1000, 9),
        ("edited", "bob", 2000, 5),
        ("approved", "bob", 2000, 5),
        ("started", "ann", 2000, 5),
        ("unknown", "ann", 2000, 5),
        ("settled", "cem", 2000, 5),
    ]
    edit = next(journal.events(datetime.fromtimestamp(1500, UTC)))
    assert (edit.key, edit.name, edit.details) == ("ann@k", "pay", {"before": {"cents": 9}})
    assert [each.type for each in journal.events(after=edit.id, caller="ann", name="pay")][:1] == ["approved"]
    assert list(journal.events(caller="bob")) == []
    assert journal.prune_events(1500, by="dpo") == 2
    *kept, pruning = journal.events()
    assert (len(kept), pruning.type, pruning.by, pruning.details) == (5, "pruned", "dpo", {"until": 1500, "events": 2})


@pytest.mark.parametrize(("audit_reads", "names"), [(False, ["write"]), (True, ["read", "write"])])
def test_every_write_is_on_the_record_and_reads_on_request(tmp_path, audit_reads, names):
    tools = {"read": tool(lambda: 1, name="read", effect="read"), "write": lambda: 1}
    executor = ToolExecutor(tools, journal=tmp_path / "j.db", audit_reads=audit_reads)
    calls = [call("read"), call("write")]
    executor.execute_all(calls)
    Agent(ScriptedModel([calls, "ok"]), executor).run("go")
    assert [each.name for each in executor.journal.events() if each.type == "succeeded"] == names * 2


def test_mistaken_filters_are_named(tmp_path):
    with pytest.raises(UsageError, match="no option 'tool'"):
        Journal(tmp_path / "j.db").events(tool="pay")
    with pytest.raises(UsageError, match="datetime"):
        Journal(tmp_path / "j.db").events("yesterday")


def test_exported_cells_stay_text(tmp_path):
    executor = ToolExecutor([tool(lambda memo="": 1, name="pay", approve=True)], journal=tmp_path / "j.db")
    (pending,) = executor.execute(call("pay", memo="a\n\x1b\u202eé"), key="-1", caller=None).pending
    executor.deny(pending, by='=HYPERLINK("x")')
    text = "".join(export.lines(executor.journal.events(), "csv"))
    *_, denial = csv.DictReader(text.splitlines())
    assert (denial["by"], denial["key"]) == ('\'=HYPERLINK("x")', "'-1")
    assert json.loads(denial["arguments"]) == {"memo": "a\n\x1b\u202eé"}
    assert all(line.isprintable() for line in text.splitlines())
    assert json.loads([*export.lines(executor.journal.events(), "jsonl")][-1])["by"] == '=HYPERLINK("x")'
