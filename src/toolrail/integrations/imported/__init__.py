"""What the tools of MCP servers and of OpenAPI documents have in common."""
