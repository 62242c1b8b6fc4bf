"""What people are told came of a call."""

import json

from toolrail import Approval
from toolrail.scripts import run_script


def outcomes(client, message):
    run = client.chat(message)
    return [call["outcome"] for call in client.read(f"/v1/runs/{run['run_id']}")["calls"]]


def test_advice_for_a_model_is_left_out(office):
    (outcome,) = outcomes(office.serve()["ann"], 'pay {"memo": 1}')
    assert outcome["text"].endswith("memo: expected string, got 1")


def test_a_script_that_breaks_after_a_write_is_not_said_to_have_been_refused(office):
    ann = office.serve(office.agent(tools=[*office.tools, run_script]))["ann"]
    script, _ = outcomes(ann, "run_script " + json.dumps({"code": "pay(memo='rent')\n1 / 0"}))
    assert script["status"] == "failed"
    assert script["text"].endswith('These writes were made:\npay({"memo":"rent"})')


def test_an_expiry_counts_the_approvals_that_did_come(office):
    wire = office.tools[1].replace(approve=Approval(people=2, expires=60))
    desk = office.serve(office.agent(tools=[wire]))
    key = desk["ann"].ask("wire", amount=1)
    desk["bob"].decide(key)
    office.skipped = 61
    text = desk["ann"].call_when(key, "expired")["outcome"]["text"]
    assert text == "Only 1 of 2 people approved it in time, so it did not run."


def test_a_plan_that_was_erased_still_says_who_decided_it(office):
    ada = office.serve(office.agent(tools=[*office.tools, run_script]))["ada"]
    run = ada.chat('run_script {"code": "refund(cents=1)"}')
    (call,) = ada.read("/v1/pending")["pending"]
    ada.decide(call["key"])
    ada.run_when(run["run_id"], "completed")
    office.journal.erase(caller="ada", by="olga")
    plan = ada.read(f"/v1/plans/{call['plan']}")
    assert (plan["code"], plan["outcomes"], plan["decided"][0]["by"]) == ("[erased]", {"succeeded": 1}, "ada")
