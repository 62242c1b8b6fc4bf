"""`authenticate=` and `origins=`."""

from dataclasses import replace
from urllib.parse import quote

import pytest
from fastapi import HTTPException

from tests.support import eventually
from toolrail.errors import UsageError
from toolrail.service import ApiKey, Caller

pytestmark = pytest.mark.slow

APP = "https://app.example"


def test_every_way_in_is_guarded_and_the_console_is_not(office):
    desk = office.serve()
    listing = {"jsonrpc": "2.0", "id": 1, "method": "tools/list"}
    for who, status in ("nobody", 401), ("ann", 200):
        mcp = desk[who].post("/mcp", json=listing, headers={"Accept": "application/json, text/event-stream"})
        assert [r.status_code for r in (mcp, desk[who].execute("look"), desk[who].get("/v1/me"))] == [status] * 3
    assert desk["nobody"].get("/").status_code == 200
    assert desk["nobody"].read("/ready") == {"status": "ready"}


def test_a_sync_function_may_read_cookies_and_an_async_one_the_body(office):
    async def signed(request):
        return Caller("job") if b"look" in await request.body() else None

    by_cookie = office.serve(authenticate=lambda request: office.people.get(request.cookies.get("user")))["-"]
    assert by_cookie.get("/v1/me", headers={"Cookie": "user=ann"}).json()["tenant"] == "acme"
    assert office.serve(authenticate=signed)["-"].execute("look").json()["result"] == "seen"


def refuse(request):
    raise HTTPException(403, "Your account is locked.")


@pytest.mark.parametrize(
    ("authenticate", "status"), [(lambda _: True, 500), (lambda _: "ann", 500), (lambda _: 1 / 0, 500), (refuse, 403)]
)
def test_only_a_caller_is_let_in(office, authenticate, status):
    assert (office.serve(authenticate=authenticate)["-"].execute("pay", memo="x").status_code, office.paid) == (
        status,
        [],
    )


def test_nobody_signs_in_under_a_keys_name(office):
    desk = office.serve(keys=[ApiKey("ann", "secret", tenant="acme")])
    assert (desk["ann"].get("/v1/me").status_code, desk["other-ann"].get("/v1/me").status_code) == (403, 200)
    assert desk["-"].get("/v1/me", headers={"Authorization": "Bearer secret"}).json()["tenant"] == "acme"


def ask_twice(ann):
    return [ann.ask("refund", cents=1), ann.chat('refund {"cents": 2}')["pending"][0]["key"]]


def test_work_resumes_on_a_replica_that_never_saw_its_caller(office):
    with office.replica() as first:
        keys = ask_twice(first["ann"])
    bob = office.serve()["bob"]
    for key in keys:
        assert bob.decide(key).json()["resumes"]
        bob.call_when(key, "succeeded")
    assert office.paid == [(1, "acme", "default"), (2, "acme", "default")]


def test_work_that_needs_a_callers_own_deps_waits_for_them_and_they_are_never_stored(office, tmp_path):
    office.people["ann"] = Caller("ann", tenant="acme", deps={"bank": "ann's token"})
    with office.replica() as first:
        keys = ask_twice(first["ann"])
    assert not any(b"s token" in file.read_bytes() for file in tmp_path.iterdir())
    with office.replica() as second:
        second["other-ann"].get("/v1/me")
        assert [second["bob"].decide(key).json()["resumes"] for key in keys] == [False, False]
    assert office.paid == []
    office.serve()["ann"].get("/v1/me")
    assert eventually(lambda: len(office.paid) == 2 and sorted(office.paid)) == [
        (n, "acme", "ann's token") for n in (1, 2)
    ]


def test_a_tool_that_one_replica_saw_taken_away_is_gone_on_all(office):
    first = office.serve()
    call, in_run = ask_twice(first["ann"])
    office.people["ann"] = replace(office.people["ann"], tools=["look"])
    with office.replica() as second:
        second["ann"].get("/v1/me")
    assert first["bob"].decide(call).status_code == 409
    run_id = first["bob"].decide(in_run).json()["run_id"]
    assert ("no tool" in first["ada"].run_when(run_id, "completed")["response"], office.paid) == (True, [])


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Origin": APP, "Sec-Fetch-Site": "cross-site"}, 200),
        ({"Origin": "http://testserver", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Origin": "https://app.example.other.example"}, 403),
        ({"Origin": "http://app.example"}, 403),
        ({"Origin": "https://testserver", "Sec-Fetch-Site": "same-site"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
    ],
)
def test_only_listed_sites_may_use_a_signed_in_browser(office, headers, status):
    ann = office.serve(origins=["https://App.example:443/"])["ann"]
    response = ann.post("/v1/tools/execute", json={"name": "pay", "arguments": {"memo": "x"}}, headers=headers)
    assert (response.status_code, len(office.paid)) == (status, status == 200)
    assert response.headers.get("Access-Control-Allow-Origin") == (APP if headers.get("Origin") == APP else None)


def test_a_listed_site_passes_the_preflight_and_can_read_a_refusal(office):
    nobody = office.serve(origins=[APP])["nobody"]
    asks = {"Origin": APP, "Access-Control-Request-Method": "POST", "Access-Control-Request-Headers": "authorization"}
    assert nobody.options("/v1/vercel", headers=asks).headers["Access-Control-Allow-Credentials"] == "true"
    assert nobody.get("/v1/me", headers={"Origin": APP}).headers["Access-Control-Allow-Origin"] == APP


@pytest.mark.parametrize(
    "options",
    [{"origins": ["*"]}, {"origins": APP}, {"origins": [f"{APP}/chat"]}, {"auth": False}, {"authenticate": "x"}],
)
def test_a_mistaken_option_is_named_at_the_start(office, options):
    with pytest.raises(UsageError):
        office.replica(**options)


def test_polling_uses_none_of_a_rate_limit_and_each_tenant_has_its_own(office):
    for who in "ann", "other-ann":
        office.people[who] = replace(office.people[who], rate_limit="1/hour")
    desk = office.serve()
    run_id = desk["ann"].chat("hello")["run_id"]
    for path in "/v1/pending", "/v1/runs", f"/v1/runs/{run_id}", "/v1/calls", "/v1/conversations":
        assert desk["ann"].get(path).status_code == 200
    assert [desk[who].execute("look").status_code for who in ("ann", "other-ann")] == [429, 200]


def test_a_page_that_shows_another_caller_writes_nothing(office):
    ann = office.serve()["ann"]
    for expected, status in ('["ann","umbrella"]', 409), ("nonsense", 409), ('["ann", "acme"]', 200):
        ann.headers["Toolrail-Caller"] = quote(expected)
        assert ann.execute("pay", memo=expected).status_code == status
    assert office.paid == ['["ann", "acme"]']
