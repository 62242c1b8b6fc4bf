"""`toolrail mcp`."""

import os

from toolrail.cli.target import LockOption, PolicyOption, executor_of, load_target
from toolrail.execution.executor import ToolExecutor


def mcp(target: str, *, journal: str | None = None, policy: PolicyOption = None, lock: LockOption = None) -> None:
    """Serve tools to an MCP client over standard input and output.

    Args:
        target: `file.py` or a module, with an optional `:name`; a file of MCP servers; or an OpenAPI document.
        journal: A SQLite file or a database URL. By default the target's own, else toolrail.db beside the policy.
    """
    from toolrail.integrations.mcp.stdio import serve_stdio

    def load() -> ToolExecutor:
        executor = executor_of(load_target(target, bare_functions=False, policy=policy, lock=lock))
        executor = executor.replace(journal=journal)
        if policy and not executor.journal:  # Not in the working folder, which a desktop client chooses.
            executor = executor.replace(journal=os.environ.get("TOOLRAIL_JOURNAL") or policy.with_name("toolrail.db"))
        executor.require_dependencies()
        return executor

    serve_stdio(load)
