"""Rules that hold for every route. They walk the OpenAPI document, so a new route cannot be forgotten."""

from itertools import product
from urllib.parse import quote

import pytest

from tests.service.databases import location  # noqa: F401
from toolrail.scripts import run_script

pytestmark = pytest.mark.slow

PRIVATE = "acme-only"
SCRIPT = f"""run_script {{"code": "[refund(cents=n, memo='{PRIVATE}') for n in (1, 2)]"}}"""


def operations(client):
    paths = client.read("/openapi.json")["paths"]
    return [(method.upper(), path, operation) for path in paths for method, operation in paths[path].items()]


@pytest.fixture
def desk(office):
    return office.serve(office.agent(tools=[*office.tools, run_script]))


@pytest.fixture
def acme(desk):
    """By the name of a parameter, the values that lead to Acme's work of every kind."""
    ann = desk["ann"]
    messages = [f'{name} {{"memo": "{PRIVATE}"}}' for name in ("pay", "export")]
    messages += [f'refund {{"cents": 1, "memo": "{PRIVATE}"}}', SCRIPT]
    runs = [ann.chat(message, conversation=f"talk-{n}") for n, message in enumerate(messages)]
    keys = [ann.execute(name, name, memo=PRIVATE).json()["key"] for name in ("pay", "lose", "export")]
    desk["bob"].decide(denied := ann.ask("refund", cents=2, memo=PRIVATE), "deny")
    pending = ann.read("/v1/pending")["pending"]
    (plan,) = {item["plan"] for item in pending} - {None}
    run_ids = [run["run_id"] for run in runs]
    return {
        "key": sorted({*keys, denied, plan, *(item["key"] for item in pending)}),
        "run_id": run_ids,
        "conversation": ["talk-0", "talk-2"],
        "name": ["refund"],
        "number": ["0"],
        "call": [item["key"] for item in pending],
        "by": ["bob"],
        "after": [run_ids[-1], denied, "0"],
        "caller": ["ann"],
        "decided_by": ["bob"],
        "idempotency_key": ["pay"],
        "format": ["csv", "jsonl"],
        "fold": ["plans"],
        "q": ["pay"],
    }


def bodies(path, acme):
    """What would act on Acme's work, or show it, if it were let through. A new route with a body must be added."""
    waiting = [key for key in acme["key"] if key.startswith("run_")]
    approvals = [
        {"type": "tool-x", "state": "approval-responded", "approval": {"id": k, "approved": True}} for k in waiting
    ]
    resumes = [{"interruptId": key, "status": "resolved", "payload": {"approved": True}} for key in waiting]
    return {
        "/v1/tools/execute": [{"name": "look"}],
        "/v1/chat": [
            {"message": "hi", "conversation": "talk-0"},
            {"message": "hi", "previous_run_id": acme["run_id"][0]},
        ],
        "/v1/ag-ui": [{"threadId": "talk-2", "runId": "r", "messages": [], "resume": [each]} for each in resumes],
        "/v1/vercel": [
            {"id": "talk-2", "messages": [{"id": "m", "role": "assistant", "parts": [p]}]} for p in approvals
        ],
        "/v1/runs/{run_id}/resume": [{}],
        "/v1/calls/{key}/approve": [{}],
        "/v1/calls/{key}/deny": [{}],
        "/v1/calls/{key}/settle": [{"happened": True}],
        "/v1/calls/{key}/result": [{"result": 1}],
        "/v1/switches/disable": [{"tool": "refund", "tenant": "acme", "reason": "Mine."}],
        "/v1/switches/enable": [{"tool": "refund", "tenant": "acme"}],
        "/v1/plans/{key}/decide": [{"approve": waiting}],
    }[path]


def requests(client, acme):
    for method, path, operation in operations(client):
        parameters = operation.get("parameters", ())
        names = [each["name"] for each in parameters if each["in"] == "path"]
        queries = [
            {each["name"]: v} for each in parameters if each["in"] == "query" for v in acme.get(each["name"], ())
        ]
        sent = bodies(path, acme) if "requestBody" in operation else [None]
        for values, query, body in product(product(*(acme[name] for name in names)), [{}, *queries], sent):
            url = path.format(**{name: quote(value, safe="") for name, value in zip(names, values, strict=True)})
            yield path, {"method": method, "url": url, "params": query, "json": body}


@pytest.mark.parametrize("stranger", ["other-ann", "no-tenant"])
def test_no_route_shows_or_changes_another_tenants_work(office, desk, acme, stranger):
    """Both strangers have Ann's name, and the right to decide."""

    def state():
        return list(office.paid), desk["ada"].read("/v1/audit"), desk["ada"].read("/v1/runs")

    client, before = desk[stranger], state()
    for path, request in requests(client, acme):
        response = client.request(**request)
        assert response.status_code < 500, request
        assert not any(word in response.text for word in (PRIVATE, "acme/", *acme["run_id"])), request
        if "{key}" in path or "{run_id}" in path:
            assert response.status_code == 404 or request["params"], request
    assert state() == before


def test_the_same_requests_do_show_an_operator_the_work(desk, acme):
    client = desk["operator"]
    reads = [(path, r) for path, r in requests(client, acme) if r["method"] == "GET" and not path.endswith("events")]
    shown = {path for path, request in reads if PRIVATE in client.request(**request).text}
    assert shown >= {"/v1/pending", "/v1/calls", "/v1/calls/{key}", "/v1/runs", "/v1/runs/{run_id}", "/v1/audit"}


def test_each_tenant_has_its_own_budget_keys_and_dependency(office, desk):
    for asker, approver in ("ann", "bob"), ("other-ann", "other-ann"):
        key = desk[asker].execute("refund", "same", cents=9000).json()["key"]
        desk[approver].decide(key)
        desk[asker].call_when(key, "succeeded")
    assert office.paid == [(9000, "acme", "default"), (9000, "umbrella", "default")]
    assert "1000 is left" in desk["cy"].execute("refund", cents=9000).json()["detail"]


def test_a_plan_can_be_folded_into_one_item_of_the_inbox(desk, acme):
    whole, folded = (desk["bob"].read("/v1/pending", **fold) for fold in ({}, {"fold": "plans"}))
    assert [sum(bool(item["plan"]) for item in page["pending"]) for page in (whole, folded)] == [2, 1]
    assert folded["total"] == len(folded["pending"]) == whole["total"] - 1


def test_every_route_refuses_a_field_that_it_does_not_know(desk):
    client = desk["operator"]
    for method, path, _ in operations(client):
        assert client.request(method, path, params={"dry_run": "true"}).status_code == 422, path
        assert client.request(method, path, json={"dry_run": True}).status_code == 422, path
