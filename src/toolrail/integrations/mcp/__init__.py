"""The Model Context Protocol, both ways: other servers' tools in, and ours out."""

from toolrail.integrations.mcp.client import McpTools, afrom_mcp, from_mcp

__all__ = ["McpTools", "afrom_mcp", "from_mcp"]
