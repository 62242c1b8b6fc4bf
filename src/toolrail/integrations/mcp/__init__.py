"""The Model Context Protocol, both ways: other servers' tools in, and ours out."""

from toolrail.integrations.mcp.client import McpTools, afrom_mcp, from_mcp
from toolrail.integrations.mcp.questions import Question

__all__ = ["McpTools", "Question", "afrom_mcp", "from_mcp"]
