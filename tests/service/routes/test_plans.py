"""A script's plan over HTTP."""

import pytest
from fastapi.testclient import TestClient

from tests.scripts.shop import REFUND_ALL, Shop
from tests.support import eventually
from toolrail import Approval, tool
from toolrail.service import ApiKey, create_app

RIGHTS = {
    "ann": {"tenant": "acme", "approve": True},
    "bob": {"tenant": "acme"},
    "boss": {"tenant": "acme", "tools": [], "approve": ["refund"]},
    "rival": {"tenant": "other", "admin": True},
}


@tool(approve=Approval(not_caller=True))
def bonus(cents: int) -> str:
    """Pay a bonus."""
    return "paid"


class Review:
    """A plan that ann asked for."""

    def __init__(self, client, shop):
        self.client, self.shop = client, shop
        self.run_id = self.send("ann", "POST", "chat", message="Refund them.").json()["run_id"]
        self.plan = self.send("ann", "GET", f"runs/{self.run_id}/plan").json()
        self.keys = [call["key"] for call in self.plan["pending"]]

    def send(self, name, method, path, **body):
        return self.client.request(
            method, f"/v1/{path}", json=body or None, headers={"Authorization": f"Bearer {name}"}
        )

    def read(self, name):
        return self.send(name, "GET", f"plans/{self.plan['key']}")

    def decide(self, name, **body):
        return self.send(name, "POST", f"plans/{self.plan['key']}/decide", **body)


@pytest.fixture
def review(tmp_path):
    shop = Shop()
    agent = shop.agent(f"{REFUND_ALL}bonus(cents=1)", tools=[bonus])
    keys = [ApiKey(name, name, **rights) for name, rights in RIGHTS.items()]
    with TestClient(create_app(agent, keys=keys, journal=str(tmp_path / "desk.db"))) as client:
        yield Review(client, shop)


def test_a_plan_has_its_totals_and_then_its_outcomes(review):
    plan, (*refunds, extra) = review.plan, review.keys
    assert (plan["request"], plan["has_ended"]) == ("Refund them.", False)
    assert plan["tools"][0] == {
        "name": "refund",
        "count": 3,
        "waiting": 3,
        "totals": {"cents": "600"},
        "can_undo": False,
    }
    assert plan["budgets"] == [{"label": "cents per run", "amount": "600", "left": "1000000", "limit": "1000000"}]
    assert [call["amounts"] for call in plan["pending"]] == [{"cents": "100"}, {"cents": "200"}, {"cents": "300"}, {}]

    assert review.decide("boss", approve=refunds[::2], deny=refunds[1:2], reason="Paid before.").json()["applied"] == 3
    assert review.decide("ann", approve=refunds, deny=[extra]).json()["applied"] == 1
    ended = eventually(lambda: (plan := review.read("ann").json())["has_ended"] and plan)
    assert (ended["pending"], ended["outcomes"]) == ([], {"succeeded": 2, "denied": 2})
    decided = [(each["by"], each["type"], each["count"]) for each in ended["decided"]]
    assert decided == [("boss", "approved", 2), ("boss", "denied", 1), ("ann", "denied", 1)]
    assert review.shop.did == [("refund", 1, 100), ("refund", 3, 300)]
    assert review.send("ann", "GET", f"runs/{review.run_id}/plan").status_code == 404


def test_a_plan_is_seen_and_decided_only_as_far_as_rights_go(review):
    *refunds, extra = review.keys
    assert [call["key"] for call in review.read("boss").json()["pending"]] == refunds
    assert [call["may_approve"] for call in review.plan["pending"]] == [True, True, True, False]
    for name in "bob", "rival":
        assert review.read(name).status_code == review.decide(name, deny=refunds).status_code == 404
        assert review.send(name, "GET", f"runs/{review.run_id}/plan").status_code == 404
    for name, answers, status in [
        ("boss", {"approve": [*refunds, extra]}, 404),
        ("ann", {"approve": [*refunds, extra]}, 403),
        ("ann", {"approve": [*refunds, review.plan["key"]]}, 404),
        ("ann", {"approve": refunds, "deny": refunds[:1]}, 422),
        ("ann", {"approve": []}, 422),
    ]:
        assert review.decide(name, **answers).status_code == status
    assert review.read("ann").json()["outcomes"] == {"waiting": 4}
