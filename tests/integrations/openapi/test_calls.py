"""Calls through the executor to a running FastAPI application."""

import asyncio
import json
import socket

import httpx
import httpx2
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.integrations.openapi import shop
from toolrail.calls import ToolCall
from toolrail.errors import DefinitionError, UsageError
from toolrail.execution.executor import ToolExecutor
from toolrail.integrations.openapi import from_openapi
from toolrail.media import File, Image

DOCUMENT = shop.app.openapi()


@pytest.fixture
def tools(client):
    return from_openapi(DOCUMENT, client)


def call(tools, name, /, **arguments):
    return ToolExecutor(tools, max_retries=1).execute(ToolCall("1", name, arguments))


def test_operations_become_tools_whose_effect_follows_the_method(url, client):
    tools = from_openapi(f"{url}/openapi.json", client)
    effects = {name: tools[name].spec.effect for name in ("get_order", "put_answer", "delete_order", "refund")}
    assert effects == {"get_order": "read", "put_answer": "idempotent", "delete_order": "idempotent", "refund": "write"}
    assert "Look up an order." in tools["get_order"].description
    assert tools.skipped == {"POST /photos": "It needs a file upload, which a model cannot supply."}


def test_credentials_go_with_a_document_only_to_their_own_host(url, client):
    from_openapi(f"{url}/openapi.json", client)
    client.base_url, client.auth, client.params = "http://127.0.0.1:1", ("user", "password"), {"key": "secret"}
    from_openapi(f"{url}/openapi.json", client)
    own, other = shop.requests
    assert own.headers["x-shop"] == shop.KEY
    assert (list(other.headers), other.url.query) == (["host"], "")


def test_a_document_that_cannot_be_fetched(url, client):
    with pytest.raises(DefinitionError, match="HTTP 404"):
        from_openapi(f"{url}/nothing.json", client)


@pytest.mark.parametrize("format", ["openai-chat", "openai", "anthropic", "gemini", "bedrock", "ollama", "mcp"])
def test_the_model_is_not_offered_what_the_client_sets(tools, format):
    assert list(tools["get_order"].spec.parameters["properties"]) == ["order_id", "fields", "x-trace", "theme"]
    assert "x-shop" not in json.dumps(tools.get_schemas(format)).lower()


def test_each_argument_reaches_its_place(client, tools):
    client.cookies["session"] = "abc"
    result = call(tools, "get_order", order_id="é 1", fields=["a&b=c", "d"], theme="dark", **{"x-trace": "t 1"})
    assert result.output == {
        "id": "é 1",
        "fields": ["a&b=c", "d"],
        "trace": "t 1",
        "tenant": "north-branch",
        "theme": "dark",
    }
    assert shop.requests[0].cookies == {"session": "abc", "theme": "dark"}


def test_bodies(tools):
    lines = [{"sku": "kit", "parts": [{"sku": "bolt", "parts": []}]}]
    paid = call(tools, "refund", order_id=7, cents=250, lines=lines)
    assert paid.output == {"order": 7, "cents": 250, "reason": "late", "lines": lines}
    assert call(tools, "add_note", text="a&b=é", labels=["x", "y"]).output == ["a&b=é", ["x", "y"]]
    assert call(tools, "open_ticket", text="one\r\n--two").output == "one\r\n--two"


def test_answers_that_are_not_json(tools):
    logo, export = call(tools, "logo").output, call(tools, "export_orders").output
    assert (type(logo), logo.data) == (Image, b"\x89PNG")
    assert (type(export), export.media_type, export.data) == (File, "application/pdf", b"%PDF\xff")
    assert call(tools, "delete_order", order_id=1).output == {"status": 204}
    assert call(tools, "post_answer", status=303).output == {"status": 303, "location": "/logo"}
    assert call(tools, "prices").output.startswith("João,São Paulo\n[This was read as cp1252, which is a guess")
    assert "left out" in call(tools, "endless").output["note"]


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("refund", {"order_id": 1, "cent": 5}),
        ("refund", {"order_id": 1, "cents": 0}),
        ("refund", {"order_id": 1, "cents": 5, "lines": [{"sku": "a", "part": []}]}),
        ("logo", {"anything": 1}),
        *[("get_order", {"order_id": v}) for v in ["", ".", "..", "..;x", "../logo", "1/refunds", "a\\b", "export"]],
        *[("get_order", {"order_id": "1", "x-trace": v}) for v in ["a\r\nX-Tenant: south", "a\n", " a", "é"]],
        ("get_order", {"order_id": "1", "theme": "a; session=b"}),
        ("get_order", {"order_id": "1", "x-tenant": "south"}),
        ("get_order", {"order_id": "1", "fields": ["x" * 70_000]}),
    ],
)
def test_a_wrong_call_sends_nothing(tools, name, arguments):
    error = call(tools, name, **arguments).error
    assert (error.type, error.outcome_unknown, shop.requests) == ("validation", False, [])


def test_a_value_cannot_reach_an_operation_that_was_filtered_out(client):
    assert call(from_openapi(DOCUMENT, client, include=["get_order"]), "get_order", order_id="export").error
    assert shop.requests == []


@given(st.lists(st.sampled_from([*"./?#%&=:@;\\ \r\né+{}", "%2F", "%2e", "..", "a", "logo"]), max_size=4).map("".join))
def test_a_value_arrives_as_it_is_or_is_refused(tools, value):
    result = call(tools, "get_order", order_id=value, fields=[value])
    if result.error:
        assert "did not run" in result.error.message
    else:
        assert (result.output["id"], result.output["fields"]) == (value, [value])


@pytest.mark.parametrize(
    ("method", "status", "error_type", "sent", "unknown"),
    [
        ("post", 0, "unavailable", 1, True),
        ("post", 302, "execution", 1, True),
        ("post", 307, "execution", 1, False),
        ("post", 403, "permission", 1, False),
        ("post", 404, "not_found", 1, False),
        ("post", 409, "execution", 1, False),
        ("post", 422, "validation", 1, False),
        ("post", 429, "rate_limit", 2, False),
        ("post", 500, "execution", 1, True),
        ("post", 503, "unavailable", 1, True),
        ("put", 503, "unavailable", 2, True),
    ],
)
def test_a_request_is_repeated_only_when_that_is_safe(tools, method, status, error_type, sent, unknown):
    error = call(tools, f"{method}_answer", status=status).error
    assert (error.type, len(shop.requests), error.outcome_unknown) == (error_type, sent, unknown)


@pytest.mark.parametrize(("status", "sent"), [(0, 2), (302, 1), (404, 1), (503, 2)])
def test_a_read_is_repeated_after_a_passing_failure(tools, status, sent):
    assert call(tools, "get_answer", status=status).error
    assert len(shop.requests) == sent


def test_a_failed_read_leaves_no_doubt(tools):
    assert not call(tools, "get_answer", status=503).error.outcome_unknown


@pytest.mark.parametrize("name", ["get_answer", "put_answer"])
def test_an_operation_declared_a_write_is_not_repeated(client, name):
    tools = from_openapi(DOCUMENT, client, policies={name: {"effect": "write"}})
    assert call(tools, name, status=503).error.outcome_unknown
    assert len(shop.requests) == 1


def test_a_refused_connection_did_nothing():
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        client = httpx2.Client(base_url=f"http://127.0.0.1:{unused.getsockname()[1]}", trust_env=False)
        error = call(from_openapi(DOCUMENT, client), "refund", order_id=1, cents=1).error
    assert (error.type, error.recoverable, error.outcome_unknown) == ("unavailable", True, False)


@pytest.mark.parametrize("status", [200, 400, 500])
def test_echoed_credentials_are_hidden(url, client, tools, status):
    client.params = {"api_key": "query/secret+1", "version": "2030-01-31"}
    client.auth = lambda request: request.headers.update({"Authorization": "Bearer from-an-auth-flow"}) or request
    content = call(tools, "post_answer", status=status).content
    assert f"{url}/answer/{status}?api_key=[hidden]&version=2030-01-31 [hidden] [hidden]" in content


def test_a_refund_waits_for_approval(client):
    tools = from_openapi(DOCUMENT, client, prefix="shop_", policies={"shop_refund": {"approve": True}})
    for approved in (False, True):
        executor = ToolExecutor(tools, approver=lambda _, answer=approved: answer)
        executor.execute(ToolCall("1", "shop_refund", {"order_id": 1, "cents": 5}))
        assert len(shop.requests) == approved


def test_filters_and_policies_name_real_tools(client):
    by_tag = from_openapi(DOCUMENT, client, include=lambda operation: "orders" in operation.tags)
    assert ([tool.name for tool in by_tag], by_tag.skipped) == (["get_order", "refund"], {})
    for options in ({"policies": {"refnud": {"approve": True}}}, {"include": ["refnud"]}):
        with pytest.raises(UsageError, match="Did you mean refund"):
            from_openapi(DOCUMENT, client, **options)


@pytest.mark.parametrize("http", [httpx, httpx2])
def test_both_libraries_sync_and_async(url, http):
    options = {"base_url": url, "headers": {"X-Shop": shop.KEY}, "trust_env": False}
    calls = [ToolCall("1", "refund", {"order_id": 1, "cents": 5}), ToolCall("2", "post_answer", {"status": 0})]

    async def run():
        async with http.AsyncClient(**options) as client:
            tools = from_openapi((await client.get("/openapi.json")).content, client)
            return await ToolExecutor(tools).aexecute_all(calls)

    with http.Client(**options) as client:
        for paid, lost in ToolExecutor(from_openapi(DOCUMENT, client)).execute_all(calls), asyncio.run(run()):
            assert (paid.output["cents"], lost.error.outcome_unknown) == (5, True)


def test_a_client_that_cannot_work_is_refused(url):
    for client, message in [
        (httpx2.Client(), "base_url"),
        (url, "got str"),
        (httpx2.AsyncClient(base_url=url), "async"),
    ]:
        with pytest.raises(UsageError, match=message):
            from_openapi(f"{url}/openapi.json", client)
