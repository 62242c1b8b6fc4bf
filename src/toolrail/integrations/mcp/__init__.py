"""The Model Context Protocol, both ways: other servers' tools in, and ours out."""

from toolrail.integrations.mcp.client.questions import Question
from toolrail.integrations.mcp.client.registry import McpTools, afrom_mcp, from_mcp

__all__ = ["McpTools", "Question", "afrom_mcp", "from_mcp"]
