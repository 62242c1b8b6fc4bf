"""How things stand, for whoever may decide."""

import pytest

from tests.service.databases import location  # noqa: F401

DAY = 86_400


@pytest.fixture
def desk(office):
    return office.serve()


def refund(desk, cents, asker="ann", approver="bob"):
    key = desk[asker].ask("refund", cents=cents)
    desk[approver].decide(key)
    desk[asker].call_when(key, "succeeded")


def test_it_counts_what_waits_and_since_when(office, desk):
    ann = desk["ann"]
    ann.ask("wire", amount=1)
    office.skipped = 600
    ann.ask("wire", amount=2)
    ann.ask("export")
    ann.execute("lose", memo="rent")
    overview = desk["bob"].read("/v1/overview")
    groups = [(group["name"], group["waits_for"], group["size"]) for group in overview["waiting"]]
    assert groups == [("wire", "approval", 2), ("export", "result", 1), ("lose", "outcome", 1)]
    assert overview["now"] - overview["waiting"][0]["oldest"] >= 600
    assert [call["arguments"] for call in overview["unknown"]] == [{"memo": "rent"}]
    assert [group["name"] for group in desk["cy"].read("/v1/overview")["waiting"]] == ["wire"]
    assert ann.get("/v1/overview").status_code == 403


def test_a_call_counts_once_on_the_day_of_the_last_thing_known_of_it(office, desk):
    ann, ada = desk["ann"], desk["ada"]
    ann.execute("pay", memo="rent")
    lost = [ann.execute("lose", memo=memo).json()["key"] for memo in ("one", "two", "three")]
    office.skipped = 2 * DAY
    ada.decide(lost[0], "settle", happened=True)
    ada.decide(lost[1], "settle", happened=False, run=False)
    ada.decide(ann.ask("refund", cents=1), "deny")
    days = ada.read("/v1/overview", utc_offset=330)["days"]
    earlier, today = {"succeeded": 1, "unknown": 1}, {"succeeded": 1, "failed": 1, "denied": 1}
    assert [day["outcomes"] for day in days] == [{}] * 11 + [earlier, {}, today]


def test_a_call_that_a_policy_refused_has_not_failed(desk):
    desk["ann"].execute("refund", cents=10_001)
    assert desk["ada"].read("/v1/overview")["days"][-1]["outcomes"] == {"refused": 1}


def test_budgets_are_the_tenants_own_and_the_fullest_comes_first(office, desk):
    def budgets(viewer):
        overview = desk[viewer].read("/v1/overview")
        return [(use["tenant"], use["spent"], use["limit"]) for use in overview["budgets"]], overview["unspent"]

    refund(desk, 100)
    refund(desk, 9000, "other-ann", "other-ann")
    assert budgets("bob") == ([("acme", "100", "10000")], [])
    assert budgets("operator") == ([("umbrella", "9000", "10000"), ("acme", "100", "10000")], [])
    office.skipped = 32 * DAY
    assert budgets("bob") == ([], ["cents per month of refund"])
