"""The client that the official conformance suite starts: it imports a server's tools, and calls each."""

import asyncio
import json
import os
import socket
import sys
import webbrowser

import httpx2
from mcp.client.oauth import InMemoryOAuthStore, OAuthApp

from toolrail import ToolCall, ToolError, ToolExecutor
from toolrail.integrations.mcp import from_mcp

url, scenario = sys.argv[-1], os.environ["MCP_CONFORMANCE_SCENARIO"]
given = json.loads(os.environ.get("MCP_CONFORMANCE_CONTEXT", "{}"))
webbrowser.open = lambda page: httpx2.get(page, follow_redirects=True, trust_env=False)

oauth = {}
if "cimd" in scenario:  # The URL is only the client's id, and is not fetched.
    with socket.create_server(("127.0.0.1", 0)) as free:
        oauth["callbackPort"] = free.getsockname()[1]
    oauth["clientMetadataUrl"] = "https://conformance-test.local/client-metadata.json"
if "client_secret" in given:  # A person would copy the issuer from where they registered the client.
    found = asyncio.run(OAuthApp("test", store=InMemoryOAuthStore()).auth(url, user_id="test").discover())
    oauth = {"clientId": given["client_id"], "clientSecret": given["client_secret"]}
    oauth["issuer"] = found.authorization_server.issuer
if "client-credentials" in scenario:
    oauth["grant"] = "client_credentials"

try:
    with from_mcp({"url": url, "oauth": oauth}, on_question=lambda question: {}) as tools:
        for tool in tools:
            arguments = dict.fromkeys(tool.spec.parameters.get("required", ()), 2)
            if (result := ToolExecutor(tools).execute(ToolCall("1", tool.name, arguments))).error:
                raise result.error
except ToolError as error:
    sys.exit(str(error))
