"""Finding runs, calls and events again."""

import codecs
import csv
import json
from datetime import UTC, datetime

import pytest

from tests.service.databases import location  # noqa: F401
from toolrail import ProviderError, tool
from toolrail.service import Caller
from toolrail.service.routes import audit

pytestmark = pytest.mark.slow


def test_runs_are_found_by_words_caller_tool_status_and_date(office):
    desk = office.serve()
    ada = desk["ada"]
    old = desk["ann"].chat('look {"memo": "100% Wool"}')["run_id"]
    office.skipped, between = 1000, office.journal.now() + 500
    new = desk["cy"].chat('refund {"cents": 100, "memo": "look"}')["run_id"]

    def found(**filters):
        return [run["run_id"] for run in ada.read("/v1/runs", **filters)["runs"]]

    assert found(q="wool LOOK") == found(q="100%") == found(q=old) == found(tool="look") == [old]
    assert found(caller="ann") == found(until=between) == [old]
    assert found(tool="refund") == found(status="paused") == [new]
    assert found(since=datetime.fromtimestamp(between, UTC).replace(tzinfo=None).isoformat()) == [new]
    assert found(q="\0") == found(tool="loo") == []
    assert all(event["at"] < between for event in ada.read(f"/v1/runs/{old}")["events"])


def test_calls_outside_a_run_are_paged_and_found_by_their_idempotency_key(office):
    desk = office.serve()
    ann = desk["ann"]
    keys = [ann.execute("pay", f"bill/{n}", memo=str(n)).json()["key"] for n in range(3)]
    ann.chat('pay {"memo": "in a run"}')
    first = ann.read("/v1/calls", limit=2)
    second = ann.read("/v1/calls", after=first["next"])
    assert ([call["key"] for call in first["calls"] + second["calls"]], second["next"]) == (keys[::-1], None)
    (call,) = ann.read("/v1/calls", idempotency_key="bill/1")["calls"]
    assert ann.read(f"/v1/calls/{call['key']}")["result"] == "paid 1"
    assert (
        desk["cy"].read("/v1/calls", idempotency_key="bill/1")["calls"] == desk["cy"].read("/v1/calls")["calls"] == []
    )


def test_the_audit_is_paged_both_ways_filtered_and_exported(office, monkeypatch):
    desk = office.serve()
    ada = desk["ada"]
    desk["ann"].execute("pay", memo="private")
    desk["bob"].decide(key := desk["ann"].ask("refund", cents=5))
    ada.call_when(key, "succeeded")
    events = ada.read("/v1/audit")["events"]
    assert [event["type"] for event in events[2:]] == ["requested", "approved", "started", "succeeded"]
    for order, expected in ("oldest", events), ("newest", events[::-1]):
        first = ada.read("/v1/audit", order=order, limit=4)
        assert first["events"] + ada.read("/v1/audit", order=order, after=first["next"])["events"] == expected
    assert [event["by"] for event in ada.read("/v1/audit", type="approved", tool="refund")["events"]] == ["bob"]
    assert desk["bob"].read("/v1/audit")["events"] == desk["cy"].read("/v1/audit")["events"] == events[2:]

    assert ada.get("/v1/audit?type=aproved").status_code == 422

    monkeypatch.setattr(audit, "_PAGE", 4)
    assert list(map(json.loads, ada.get("/v1/audit?format=jsonl&limit=1").text.splitlines())) == events
    rows = csv.DictReader(ada.get("/v1/audit?format=csv").text.splitlines())
    assert [row["type"] for row in rows] == [event["type"] for event in events]


@pytest.mark.parametrize(("kind", "words"), [("connection", "closed before"), ("authentication", "credentials")])
def test_a_failed_run_names_its_cause_and_not_the_providers_words(office, kind, words):
    class Broken:
        async def respond(self, request):
            raise ProviderError("key sk-123", kind=kind)

    ann = office.serve(office.agent(Broken()))["ann"]
    answer = ann.chat("hello")
    page = ann.read(f"/v1/runs/{answer['run_id']}")
    assert (words in answer["detail"], words in page["detail"], "sk-123" in str([answer, page])) == (True, True, False)


def test_a_tools_page_has_the_findings_that_only_the_set_shows(office):
    twins = [tool(lambda: 1, name=name, description="Look an order up.") for name in ("get_order", "fetch_order")]
    page = office.serve(office.agent(tools=twins))["ann"].read("/v1/catalog/fetch_order")
    assert "similar-tools" in [finding["code"] for finding in page["findings"]]


def test_the_inbox_is_searched_in_what_it_shows_and_never_in_a_secret(office):
    desk = office.serve()
    ann, bob = desk["ann"], desk["bob"]
    ann.ask("refund", cents=5, memo="Zoë's lamp")
    ann.ask("wire", amount=7, pin="open sesame")
    ann.ask("export")

    def found(**filters):
        page = bob.read("/v1/pending", **filters)
        assert page["total"] == len(page["pending"])
        return [item["name"] for item in page["pending"]]

    assert found(q="ZOË refund 5") == found(tool="Refund", caller="ANN") == ["refund"]
    assert found(waits_for="result") == ["export"]
    assert found(q="sesame") == found(waits_for="outcome") == found(caller="bob") == []


def test_the_audit_finds_an_approver_in_any_case_and_a_tools_undos(office):
    @tool(approve=True, undo=lambda arguments, output: None)
    def book(room: str) -> str:
        return "booked"

    office.people["emile"] = Caller("Émile", tenant="acme", admin=True)
    desk = office.serve(office.agent(tools=[book]))
    run, emile = desk["ann"].chat('book {"room": "attic"}'), desk["emile"]
    emile.decide(run["pending"][0]["key"])
    emile.run_when(run["run_id"], "completed")
    assert [event["type"] for event in emile.read("/v1/audit", by="éMILE")["events"]] == ["approved"]
    emile.post(f"/v1/runs/{run['run_id']}/undo")
    assert {event["name"] for event in emile.read("/v1/audit", tool="Book")["events"]} >= {"book", "book.undo"}
    assert emile.get("/v1/audit", params={"format": "csv"}).content.startswith(codecs.BOM_UTF8)
