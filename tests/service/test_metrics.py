import subprocess
import sys

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.service.databases import location  # noqa: F401
from toolrail.service import Caller

OWN_PROVIDER = """
from fastapi.testclient import TestClient
from opentelemetry import metrics
from opentelemetry.sdk.metrics import MeterProvider
from opentelemetry.sdk.metrics.export import InMemoryMetricReader
from toolrail import tool
from toolrail.service import create_app

def waiting():
    data = reader.get_metrics_data()
    found = [m for r in (data.resource_metrics if data else ()) for s in r.scope_metrics for m in s.metrics]
    return [point.value for m in found if m.name == "toolrail.pending.calls" for point in m.data.data_points]

reader = InMemoryMetricReader()
metrics.set_meter_provider(MeterProvider([reader]))
for _ in range(2):
    app = create_app([tool(lambda: "paid", name="pay", approve=True)], auth=False)
    with TestClient(app, base_url="http://127.0.0.1") as client:
        client.post("/v1/tools/execute", json={"name": "pay"})
        print(waiting())
print(waiting())
"""


def scrape(client):
    families = text_string_to_metric_families(client.get("/metrics").raise_for_status().text)
    samples = (sample for family in families for sample in family.samples)
    return {(each.name.removeprefix("toolrail_"), *sorted(each.labels.values())): each.value for each in samples}


def test_they_tell_what_waits_was_decided_and_was_spent_as_far_as_the_key_reaches(office):
    office.people["prometheus"] = Caller("prometheus", tools=[], metrics=True)
    desk = office.serve()
    ann, bob = desk["ann"], desk["bob"]
    bob.decide(paid := ann.ask("refund", cents=2500))
    ann.call_when(paid, "succeeded")
    office.agent().executor.deny(ann.ask("refund", cents=1), by="the command")
    ann.ask("refund", cents=2)
    ann.ask("lose", memo="rent")
    office.skipped = 600
    desk["other-ann"].ask("refund", cents=3)

    budget = "acme", "cents per month", "refund"
    assert scrape(desk["prometheus"]) == {
        ("pending_calls", "approval", "refund"): 2,
        ("pending_calls", "lose", "outcome"): 1,
        ("pending_age_seconds", "approval", "refund"): pytest.approx(600, abs=30),
        ("pending_age_seconds", "lose", "outcome"): pytest.approx(600, abs=30),
        ("unknown_calls",): 1,
        ("decisions_total", "approved", "refund"): 1,
        ("decisions_total", "denied", "refund"): 1,
        ("budget_spent", *budget): 2500,
        ("budget_utilization", *budget): 0.25,
    }
    assert scrape(desk["other-ann"]) == {
        ("pending_calls", "approval", "refund"): 1,
        ("pending_age_seconds", "approval", "refund"): pytest.approx(0, abs=30),
        ("unknown_calls",): 0,
    }
    assert [desk[who].get("/metrics").status_code for who in ("bob", "nobody")] == [403, 401]


@pytest.mark.slow
def test_the_programs_own_provider_gets_them_while_a_service_runs(tmp_path):
    done = subprocess.run([sys.executable, "-c", OWN_PROVIDER], cwd=tmp_path, capture_output=True, text=True)
    assert done.stdout.split() == ["[1]", "[2]", "[]"], done.stderr
