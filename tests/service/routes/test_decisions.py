"""What approvers see, what they can answer, and what they are told of it."""

import json
from dataclasses import replace
from datetime import datetime
from decimal import Decimal

import pytest

from toolrail import Budget, Later, ToolError, ToolExecutor, tool


@pytest.fixture
def desk(office):
    return office.serve()


def test_an_inbox_item_has_all_that_an_approver_without_tools_needs(office, desk):
    desk["bob"].decide(first := desk["ann"].ask("refund", cents=4000))
    desk["ann"].call_when(first, "succeeded")
    request = 'refund {"cents": 500, "memo": "' + "long " * 40 + '"}'
    desk["ann"].chat(request)
    (item,) = desk["bob"].read("/v1/pending")["pending"]
    assert (item["summary"], item["request"], item["may_approve"]) == ("Refund 500 cents", request, True)
    assert item["budgets"] == [{"label": "cents per month", "amount": "500", "left": "6000", "limit": "10000"}]
    assert item["expires_at"] == pytest.approx(item["created"] + 3600, abs=5)
    assert item["edit_schema"]["properties"] == {"cents": {"type": "integer"}}
    assert desk["bob"].read("/v1/pending", limit=0) == {"pending": [], "total": 1}


def test_an_edit_runs_and_both_versions_are_on_the_calls_page(office, desk):
    ann, bob = desk["ann"], desk["bob"]
    key = ann.ask("refund", key="edit", cents=500)
    for wrong in {"memo": "x"}, {"cents": "many"}:
        assert bob.decide(key, arguments=wrong).status_code == 422
    assert [bob.decide(key, arguments={"cents": 200}).json()["applied"] for _ in range(2)] == [True, False]
    late = desk["cy"].decide(key)
    assert (late.status_code, late.json()["decided_by"]) == (409, "bob")
    assert late.json()["detail"].startswith("bob changed and approved this call.")

    edit, approval = bob.call_when(key, "succeeded")["decisions"]
    assert (edit["type"], edit["before"]["cents"], edit["arguments"]["cents"]) == ("edited", 500, 200)
    assert ann.execute("refund", "edit", cents=500).json()["edited"] == {"cents": 200}
    assert (approval["type"], approval["by"], office.paid) == ("approved", "bob", [(200, "acme", "default")])


def test_two_other_people_must_approve_and_an_edit_keeps_every_digit(office, desk):
    cy, bob = desk["cy"], desk["bob"]
    key = cy.ask("wire", amount=1, pin="hunter2")
    assert (cy.decide(key).status_code, cy.read("/v1/pending")["pending"][0]["may_approve"]) == (403, False)
    body = b'{"arguments": {"amount": 12345678901234567.89}}'
    key = bob.post(f"/v1/calls/{key}/approve", content=body, headers={"Content-Type": "application/json"}).json()["key"]
    again = bob.decide(key).json()
    assert (again["applied"], again["outcome"]["text"]) == (
        False,
        "It waits for approval. 1 of 2 people have approved it.",
    )
    assert desk["ada"].read("/v1/pending")["pending"][0]["approved_by"] == ["bob"]
    desk["ada"].decide(key)
    page = cy.call_when(key, "succeeded")
    assert office.paid == [Decimal("12345678901234567.89")]
    assert "hunter2" not in str([page, cy.read("/v1/audit"), cy.read("/v1/calls")])


def test_the_second_of_two_operators_is_told_who_decided(desk):
    key = desk["ann"].ask("refund", cents=1)
    desk["bob"].decide(key, "deny", reason="Too late.")
    same, other = desk["cy"].decide(key, "deny").json(), desk["cy"].decide(key)
    assert (same["applied"], same["decided_by"]) == (False, "bob")
    assert (other.status_code, other.json()["applied"]) == (409, False)
    assert other.json()["detail"] == "bob denied it, so it did not run: Too late."


def test_an_approver_sees_what_came_of_it(desk):
    ann, bob = desk["ann"], desk["bob"]
    bob.decide(refused := ann.ask("refund", cents=13))
    assert bob.call_when(refused, "refused")["outcome"]["text"] == "The tool refused it. That order was never paid."
    run = ann.chat('wire {"amount": 1}')
    bob.decide(cancelled := run["pending"][0]["key"])
    ann.post(f"/v1/runs/{run['run_id']}/cancel")
    bob.call_when(cancelled, "cancelled")
    assert [call["key"] for call in bob.read("/v1/calls", decided_by="bob")["calls"]] == [cancelled, refused]


def test_what_middleware_takes_out_of_an_error_is_not_served(office):
    @tool(approve=True)
    def charge():
        raise ToolError("Card 4111-1111 was declined.")

    def redact(call, context, proceed):
        result = proceed(call)
        return replace(result, content=result.content.replace("4111-1111", "****"))

    desk = office.serve(ToolExecutor([charge], journal=office.journal, middleware=[redact]))
    desk["bob"].decide(key := desk["ann"].ask("charge"))
    served = [desk[who].call_when(key, "refused") for who in ("ann", "bob")], desk["ada"].read("/v1/audit")
    assert "4111-1111" not in str(served)


def test_a_result_is_checked_and_counts_once(desk):
    ann = desk["ann"]
    run = ann.chat("export {}")
    key = run["pending"][0]["key"]
    assert ann.read("/v1/pending")["pending"][0]["may_answer"]
    assert desk["cy"].decide(key, "result", result=1).status_code == 404
    assert [ann.decide(key, "result", **body).status_code for body in ({}, {"result": "many"})] == [422, 422]
    assert desk["bob"].decide(key).status_code == 409
    assert [ann.decide(key, "result", result=7).json()["applied"] for _ in range(2)] == [True, False]
    assert [ann.decide(key, "result", **body).status_code for body in ({"result": 8}, {"error": "No."})] == [409, 409]
    assert ann.run_when(run["run_id"], "completed")["response"] == "Done: 7"
    assert ann.decide(ann.ask("refund", cents=1), "result", result="done").status_code == 409


def test_a_retry_is_known_however_its_value_was_stored(office):
    def quote() -> tuple[Decimal, datetime] | Later:
        return Later()

    desk = office.serve(office.agent(tools=[quote, *office.tools]))
    ann, bob = desk["ann"], desk["bob"]
    key, result = ann.ask("quote"), [12.5, "2030-01-01T09:00:00.000+00:00"]
    assert [ann.decide(key, "result", result=result).status_code for _ in range(2)] == [200, 200]
    assert ann.decide(key, "result", result=[12.6, result[1]]).status_code == 409
    path, edit = f"/v1/calls/{ann.ask('wire', amount=9)}/approve", '{"arguments": {"amount": 1.0000000000000000001}}'
    answers = [bob.post(path, content=edit, headers={"Content-Type": "application/json"}) for _ in range(2)]
    assert [answer.status_code for answer in answers] == [200, 200]


def test_a_settlement_that_contradicts_itself_runs_nothing(office, desk):
    key = desk["ann"].ask("lose", memo="rent")
    assert desk["bob"].decide(key, "settle", happened=False, output="paid").status_code == 422
    assert office.paid == ["rent"]


def test_a_job_may_report_that_it_failed(desk):
    ann = desk["ann"]
    key = ann.ask("export")
    assert ann.decide(key, "result", result=1, error="Disk full.").status_code == 422
    assert ann.decide(key, "result", error="Disk full.").json()["applied"]
    assert ann.read(f"/v1/calls/{key}")["error"]["detail"] == "Disk full."


def test_only_who_may_decide_can_report_a_failure_that_frees_a_budget(office):
    @tool(budget=Budget("cents", 100, by="caller"))
    def payout(cents: int) -> str | Later:
        return Later()

    desk = office.serve(office.agent(tools=[payout]))
    ann = desk["ann"]
    key = ann.ask("payout", cents=100)
    assert ann.decide(key, "result", error="Too slow.").status_code == 403
    assert "budget" in ann.execute("payout", cents=1).json()["detail"]
    assert desk["bob"].decide(key, "result", error="The bank refused.").json()["applied"]
    assert ann.execute("payout", cents=1).status_code == 202


def test_a_call_that_cannot_run_again_says_so_and_can_be_closed(office, desk):
    desk["ann"].chat('lose {"memo": "once"}')
    bob = desk["bob"]
    (item,) = bob.read("/v1/pending")["pending"]
    assert item["may_run_again"] is False
    refusal = bob.decide(item["key"], "settle", happened=False)
    assert (refusal.status_code, refusal.json()["type"]) == (409, "cannot_run")
    assert bob.decide(item["key"], "settle", happened=False, run=False).json()["outcome"]["status"] == "not_happened"
    assert desk["ada"].decide(item["key"], "settle", happened=True).status_code == 409
    assert office.paid == ["once"]


@pytest.mark.parametrize(
    "body", [b'{"approved": false}', b"false", b'{"arguments": {"cents": 1}, "arguments": null}', b"no", b"[]"]
)
def test_an_approval_that_is_not_understood_is_none(desk, body):
    key = desk["ann"].ask("refund", cents=5)
    for kind in "application/json", "text/plain":
        assert (
            desk["bob"].post(f"/v1/calls/{key}/approve", content=body, headers={"Content-Type": kind}).status_code
            == 422
        )
    assert desk["ann"].read(f"/v1/calls/{key}")["decisions"] == []


def test_half_a_character_leaves_every_page_valid(desk):
    ann, headers = desk["ann"], {"Content-Type": "application/json"}
    key = ann.ask("export")
    for verb, body in ("result", rb'{"result": "\ud83d"}'), ("deny", rb'{"reason": "\ud83d"}'):
        assert desk["bob"].post(f"/v1/calls/{key}/{verb}", content=body, headers=headers).status_code == 422
    ann.post("/v1/tools/execute", content=rb'{"name": "refund", "arguments": {"cents": 1, "memo": "\ud83d"}}')
    for path in "/v1/pending", "/v1/calls", "/v1/audit":
        assert json.loads(ann.get(path).content.decode()) == ann.read(path)


def test_only_an_admin_takes_a_run_past_its_limit(office):
    desk = office.serve(office.agent(max_iterations=1))
    run = desk["ann"].chat("look {}")
    path = f"/v1/runs/{run['run_id']}/resume"
    assert (run["status"], desk["ann"].post(path).status_code) == ("max_iterations", 409)
    assert desk["ann"].post(path, json={"max_iterations": 5}).status_code == 403
    assert desk["ada"].post(path, json={"max_iterations": 5}).status_code == 202
    assert desk["ann"].run_when(run["run_id"], "completed")["response"] == "Done: seen"
