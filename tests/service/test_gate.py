import asyncio
import json

import httpx2
import pytest
from mcp import Client
from mcp.client.streamable_http import streamable_http_client

from tests.service.desk import SECRET
from tests.support import eventually


def test_every_route_but_health_and_the_console_needs_a_key(server, admin):
    nobody, stranger = server.client(), server.client("stranger")
    paths = admin.get("/openapi.json").json()["paths"]
    metadata = "/.well-known/oauth-protected-resource"
    public = {"/health", "/ready", metadata, f"{metadata}/mcp"}
    routes = [(method, path) for path in paths.keys() - public for method in paths[path]]
    for method, path in [*routes, ("post", "/mcp"), ("get", "/openapi.json"), ("get", "/nowhere")]:
        for client in nobody, stranger:
            response = client.request(method, path)
            assert (response.status_code, response.headers["WWW-Authenticate"]) == (401, "Bearer"), path
    assert "default-src 'none'" in nobody.get("/").headers["Content-Security-Policy"]
    assert nobody.get("/console/..%2Fkeys.py").status_code == 404


def test_a_key_is_kept_to_its_tools(bob):
    assert [tool["function"]["name"] for tool in bob.get("/v1/tools").json()["tools"]] == ["add", "refund"]
    assert bob.get("/v1/catalog?q=bill").json() == {"tools": []}
    assert bob.execute("pay", memo="x").status_code == bob.get("/v1/catalog/pay").status_code == 403
    assert "transfer" not in bob.execute("transfr").text


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "rebound.example"}, 403),
        ({"Host": "localhost.rebound.example"}, 403),
        ({"Host": "[broken"}, 403),
        ({"Origin": "https://other.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Host": "localhost:9", "Origin": "http://localhost:9"}, 200),
    ],
)
def test_host_and_origin_are_checked(admin, headers, status):
    assert admin.get("/v1/me", headers=headers).status_code == status


def test_a_large_body_is_refused_with_or_without_a_length(admin):
    body = json.dumps({"name": "echo", "arguments": {"text": "x" * 20000}}).encode()
    for path in "/v1/tools/execute", "/v1/chat", "/mcp":
        for content in body, iter([body[:9000], body[9000:]]):
            assert admin.post(path, content=content).json()["type"] == "too_large"
    assert admin.post("/v1/tools/execute", content=iter([b'{"name": ', b'"whoami"}'])).status_code == 200


def test_a_keys_rate_limit(server):
    slow = server.client("slow")
    responses = [slow.execute("add", a=1, b=1) for _ in range(4)]
    assert [response.status_code for response in responses] == [200, 200, 200, 429]
    assert 3000 < int(responses[-1].headers["Retry-After"]) <= 3600
    assert slow.get("/ready").json() == {"status": "ready", "checks": {"journal": True}}


def test_a_requests_id_leads_to_its_lines_in_the_log(server, ann):
    call = {"name": "misbehave", "arguments": {"how": "crash"}}
    response = ann.post("/v1/tools/execute", json=call, headers={"X-Request-Id": "trace-7"})
    assert response.headers["X-Request-Id"] == response.json()["request_id"] == "trace-7"
    crash, request = eventually(
        lambda: len(lines := [line for line in server.log() if line["request_id"] == "trace-7"]) == 2 and lines
    )
    assert SECRET in crash["exception"]
    assert (request["caller"], request["tool"], request["status"]) == ("ann", "misbehave", 500)
    assert "ann-key" not in str(server.log())


@pytest.mark.parametrize("mode", ["legacy", "auto"])
def test_mcp_has_the_callers_name_tools_and_deps(server, boss, mode):
    async def ask(name, question):
        http = httpx2.AsyncClient(headers={"Authorization": f"Bearer {name}-key"}, trust_env=False)
        async with http, Client(streamable_http_client(f"{server.url}/mcp", http_client=http), mode=mode) as client:
            return await question(client)

    def refund():
        return asyncio.run(ask("ann", lambda client: client.call_tool("refund", {"memo": mode})))

    listed = asyncio.run(ask("bob", lambda client: client.list_tools()))
    assert [tool.name for tool in listed.tools] == ["add", "refund"]
    result = asyncio.run(ask("ann", lambda client: client.call_tool("whoami", {})))
    assert json.loads(result.content[0].text) == {"caller": "ann", "tenant": "acme"}

    assert refund().is_error
    (key,) = (item["key"] for item in boss.get("/v1/pending").json()["pending"] if item["arguments"]["memo"] == mode)
    assert server.count(f"refund {mode}") == 0
    boss.post(f"/v1/calls/{key}/approve")
    boss.call_when(key, "done")
    assert (refund().content[0].text, server.count(f"refund {mode}")) == ("refunded 1 for acme, card ***", 1)
