"""Switches and standing approvals, over HTTP."""

import pytest

from tests.service.databases import location  # noqa: F401
from tests.support import eventually
from toolrail import Approval
from toolrail.service import Caller


@pytest.fixture
def desk(office):
    return office.serve()


def switch(client, verb, tool="refund", **body):
    return client.post(f"/v1/switches/{verb}", json={"tool": tool, "reason": "The bank is down.", **body})


def test_a_switch_holds_on_another_replica_and_an_approved_call_runs_once_it_is_on(office, desk):
    other = office.serve()
    ann = other["ann"]
    key = ann.ask("refund", cents=5)
    switch(desk["ada"], "disable")
    assert "The bank is down." in ann.execute("refund", cents=6).json()["detail"]
    assert ann.read("/v1/catalog/refund")["switched_off"] == "The bank is down."
    assert other["bob"].decide(key).json()["is_switched_off"]
    assert desk["other-ann"].execute("refund", cents=7).status_code == 202
    assert office.paid == []
    assert switch(desk["ada"], "enable").json()["switches"] == []
    ann.call_when(key, "succeeded")
    assert office.paid == [(5, "acme", "default")]


def test_only_an_admin_switches_and_only_within_their_reach(desk):
    assert switch(desk["bob"], "disable").status_code == 403
    assert switch(desk["ada"], "disable", tenant="umbrella").status_code == 403
    assert switch(desk["ada"], "disable", tool="refnud").status_code == 422
    assert switch(desk["ada"], "disable", reason=" ").status_code == 422
    switch(desk["operator"], "disable", tool="*")
    switch(desk["operator"], "disable", tool="pay", tenant="umbrella")
    (seen,) = switch(desk["ada"], "enable", tool="*").json()["switches"]
    assert (seen["tool"], seen["tenant"], seen["may_enable"]) == ("*", None, False)


def test_a_tenants_admin_takes_back_a_colleagues_switch_but_not_an_operators(office, desk):
    office.people["abe"] = Caller("abe", tenant="acme", admin=True)
    switch(desk["abe"], "disable", tool="pay")
    switch(desk["operator"], "disable", tenant="acme")
    eventually(lambda: switch(desk["ada"], "enable", tool="pay").status_code == 200)
    assert switch(desk["ada"], "enable").status_code == 403


def test_a_standing_approval_lasts_until_it_is_taken_back(office):
    pay = office.tools[2].replace(approve=Approval(standing=True))
    desk = office.serve(office.agent(tools=[pay]))
    ann, bob = desk["ann"], desk["bob"]

    def ask_to_pay(memo):
        return ann.chat(f'pay {{"memo": "{memo}"}}', conversation="bills")

    first = ask_to_pay("rent")
    key = first["pending"][0]["key"]
    assert bob.decide(key, standing=True).json()["has_standing"]
    ann.run_when(first["run_id"], "completed")
    assert ask_to_pay("water")["status"] == "completed"
    listed = {name: len(desk[name].read("/v1/standing")["standing"]) for name in ("ann", "bob", "cy", "no-tenant")}
    assert listed == {"ann": 1, "bob": 1, "cy": 0, "no-tenant": 0}
    assert not bob.decide(key, "revoke").json()["has_standing"]
    assert ask_to_pay("gas")["status"] == "paused"
    assert office.paid == ["rent", "water"]


def test_a_tool_that_allows_no_standing_approval_refuses_one_and_still_waits(desk):
    key = desk["ann"].chat('refund {"cents": 1}')["pending"][0]["key"]
    assert desk["bob"].decide(key, standing=True).status_code == 409
    assert desk["bob"].read("/v1/pending")["total"] == 1


def test_an_operator_is_warned_of_a_tenant_that_was_never_seen(office, desk, caplog):
    desk["ann"].execute("pay", memo="rent")
    assert switch(desk["operator"], "disable", tenant="acme").json()["warning"] is None
    assert "Did you mean 'acme'?" in switch(desk["operator"], "disable", tenant="acne").json()["warning"]
    assert switch(desk["other-ann"], "disable").json()["warning"] is None
    office.agent().executor.disable("pay", tenant="acne", by="olga", reason="Fraud.")
    assert "never seen the tenant 'acne'" in caplog.text
