"""`toolrail mcp`."""

from toolrail.cli.target import executor_of, load_target
from toolrail.execution.executor import ToolExecutor
from toolrail.execution.rules import require_dependencies


def mcp(target: str, *, journal: str | None = None) -> None:
    """Serve tools to an MCP client over standard input and output.

    Args:
        target: `file.py` or a module, with an optional `:name`; or an `mcpServers` JSON file.
        journal: A SQLite file or a database URL, where calls wait for approval. By default, the target's own.
    """
    from toolrail.integrations.mcp.stdio import serve_stdio

    def load() -> ToolExecutor:
        executor = executor_of(load_target(target, bare_functions=False)).replace(journal=journal)
        for tool in executor:
            require_dependencies(tool, executor.deps)
        return executor

    serve_stdio(load)
