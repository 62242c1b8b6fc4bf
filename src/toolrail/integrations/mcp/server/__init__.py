"""An executor's tools, served over MCP."""

from toolrail.integrations.mcp.server.approval import Access
from toolrail.integrations.mcp.server.handlers import create_server
from toolrail.integrations.mcp.server.transports import McpEndpoint, serve_stdio

__all__ = ["Access", "McpEndpoint", "create_server", "serve_stdio"]
