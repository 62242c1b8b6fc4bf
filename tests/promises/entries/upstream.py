"""The server behind the gateway. It is the official SDK's, so that nothing but the gateway can keep a promise."""

from contextlib import contextmanager
from types import SimpleNamespace

import mcp_types as types
from mcp.server import Server
from mcp.server.streamable_http_manager import StreamableHTTPSessionManager

from tests.integrations.mcp.serving import running
from tests.promises.bank import Bank
from toolrail import ToolError, get_tool_defs
from toolrail.integrations.mcp import from_mcp


@contextmanager
def serving():
    """Yield an object with the imported `tools`. Their calls go to whichever `bank` it has been given."""
    upstream = SimpleNamespace(bank=Bank())

    async def list_tools(context, params):
        return types.ListToolsResult(tools=get_tool_defs(upstream.bank.tools.values(), "mcp"))

    async def call_tool(context, params):
        try:
            return result(upstream.bank.tools[params.name](**params.arguments))
        except ToolError as error:
            no_effect = {"type": "execution", "recoverable": False, "outcome_unknown": False}
            return result(error.message, is_error=True, meta={"toolrail/error": no_effect})
        except RuntimeError:
            return result("It failed.", is_error=True)

    async def app(scope, receive, send):
        server = Server("bank", on_list_tools=list_tools, on_call_tool=call_tool)
        manager = StreamableHTTPSessionManager(server, stateless=True)
        async with manager.run():
            await manager.handle_request(scope, receive, send)

    with running(app) as address, from_mcp(address) as upstream.tools:
        yield upstream


def result(text, **fields):
    return types.CallToolResult(content=[types.TextContent(text=text)], **fields)
