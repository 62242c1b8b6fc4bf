"""`toolrail mcp` and `toolrail lock`: serving tools to an MCP client, and accepting those that were imported."""

import logging
import shlex
from typing import Annotated

from cyclopts import Parameter

from toolrail.cli.target import LockOption, PolicyOption, beside_policy, executor_of, file_of, load_target
from toolrail.errors import JournalError, UsageError
from toolrail.execution import ToolExecutor, has_untrusted_tools
from toolrail.integrations.imported.registry import ImportedTools
from toolrail.journal.store import DEFAULT_PATH, Journal
from toolrail.utils.checks import require
from toolrail.utils.escaping import in_full

log = logging.getLogger("toolrail")


def mcp(
    target: str,
    *,
    journal: Annotated[str | None, Parameter(env_var="TOOLRAIL_JOURNAL")] = None,
    policy: PolicyOption = None,
    lock: LockOption = None,
) -> None:
    """Serve tools to an MCP client over standard input and output.

    Args:
        target: `file.py` or a module, with an optional `:name`; a file of MCP servers; or an OpenAPI document.
        journal: A SQLite file or a database URL. By default the target's own, else toolrail.db beside the policy.
            With no policy, tools that read untrusted text have it beside the target.
    """
    from toolrail.integrations.mcp.server import serve_stdio

    def load() -> ToolExecutor:
        executor = executor_of(load_target(target, bare_functions=False, policy=policy, lock=lock))
        executor = beside_policy(executor.replace(journal=journal or None), policy)
        executor.require_dependencies()
        return _remembering_exposure(executor, target)

    serve_stdio(load)


def _remembering_exposure(executor: ToolExecutor, target: str) -> ToolExecutor:
    """A client's conversation outlasts its server's process, so what it has read must be kept in a journal."""
    is_needed = executor.settings.derive(has_untrusted_tools)
    is_a_server_down = bool(getattr(executor.registry, "unavailable", None))  # Its tools may be untrusted.
    if executor.journal or not (is_needed or is_a_server_down):
        return executor
    path = file_of(target).with_name(DEFAULT_PATH)
    try:
        journal = Journal(path)
    except JournalError as error:
        if not is_needed:  # Nothing can have been kept there, and one server's outage must not stop the others.
            return executor
        raise UsageError(f"Tools that read untrusted text need a journal, so pass --journal. {error}") from error
    command = f"toolrail runs approve KEY --journal {shlex.quote(str(path))}"
    log.warning("A journal keeps track of untrusted text. To approve a call that waits, run: %s", command)
    return executor.replace(journal=journal)


def lock(
    target: str,
    /,
    *names: str,
    accept: bool = False,
    policy: PolicyOption = None,
    lock: LockOption = None,
) -> int:
    """Show how imported tools differ from their lock file. Exit status 1 if any does, or could not be checked.

    It prints a diff for each tool that is new, changed or removed.

    Args:
        target: A file of MCP servers, an OpenAPI document, or Python that imports tools with a lock.
        names: The tools to accept. By default, all.
        accept: Write the differences to the lock file, so that the tools are offered.
    """
    require(accept or not names, "To accept the tools that you name, add --accept")
    tools = executor_of(load_target(target, policy=policy, lock=lock)).registry
    if not (isinstance(tools, ImportedTools) and tools.lock):
        raise UsageError(
            'There is no lock file to check. Put lock = "tools.lock" in the policy file, or pass --lock. '
            "In Python, name what from_mcp or from_openapi returned, as in gateway.py:tools."
        )
    changes = tools.changes
    if accept:
        tools.accept(*names)
    for name, change in changes.items():
        verdict = "" if name in tools.changes else ", accepted"
        print(*map(in_full, [f"{name}: {change.kind}{verdict}", *change.diff(), ""]), sep="\n")
    unchecked = getattr(tools, "unavailable", {})
    if tools.changes:
        print(f"{len(tools.changes)} not accepted. Add --accept for all of them, or --accept and their names.")
    else:
        print(f"{len(tools)} tools are as {tools.lock.path.name} has them.")
    if unchecked:
        print(in_full(f"Not checked: {', '.join(unchecked)}."))
    return 1 if tools.changes or unchecked else 0
