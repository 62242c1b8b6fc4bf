"""`toolrail disable` and `toolrail enable`."""

from datetime import datetime

from toolrail.cli.options import By, JournalOption, choose_journal, operator_name
from toolrail.cli.target import executor_of, load_target
from toolrail.cli.terminal import note, one_line
from toolrail.execution import ToolExecutor, doubt_about_tenant, set_switch
from toolrail.journal.store import Journal
from toolrail.utils.checks import require


def disable(
    tool: str | None = None,
    /,
    *,
    reason: str = "",
    tenant: str | None = None,
    by: By = None,
    target: str | None = None,
    journal: JournalOption = None,
) -> None:
    """Switch a tool off in every process that shares the journal. With no tool, list what is off.

    Args:
        tool: The tool's name, or "*" for every write.
        reason: What the model and other operators are told. It is required with a tool.
        tenant: Only for this tenant's calls.
        target: The tools, as file.py or a module. Its journal is used unless one is given. Without it, the audit must
            have seen the tool.
    """
    executor = executor_of(load_target(target)) if target else None
    store = choose_journal(journal, executor)
    require(tool or not (reason or tenant), 'Name the tool, or "*" for every write')
    if tool:
        is_known = tool == "*" or _is_tool(tool, store, executor)
        require(is_known, f"The audit has no call of {tool!r}. Check its spelling, or pass the --target that has it")
        if not set_switch(store, tool, tenant, operator_name(by), reason, is_off=True):
            print("Nothing changed: that switch was off already.")
        warning = doubt_about_tenant(store, tenant)
        if warning:
            note(one_line(warning, None))
    _print_switches(store)


def enable(
    tool: str,
    /,
    *,
    reason: str = "",
    tenant: str | None = None,
    by: By = None,
    target: str | None = None,
    journal: JournalOption = None,
) -> None:
    """Take back the `disable` that had this tool and tenant.

    Args:
        tool: The tool's name, or "*".
        reason: Why, for the record.
        tenant: The tenant that it was switched off for.
        target: The tools, as file.py or a module. Its journal is used unless one is given.
    """
    executor = executor_of(load_target(target)) if target else None
    store = choose_journal(journal, executor)
    if not set_switch(store, tool, tenant, operator_name(by), reason, is_off=False):
        print("Nothing changed: no such switch was off.")
    _print_switches(store)


def _is_tool(name: str, journal: Journal, executor: ToolExecutor | None) -> bool:
    if executor is not None:
        return name in executor.settings.all_names()
    return any(journal.events(name=name))


def _print_switches(journal: Journal) -> None:
    switches = journal.switches.read()
    for switch in switches:
        what = "Every write" if switch.tool == "*" else switch.tool
        whose = "" if switch.tenant is None else f" for tenant {switch.tenant}"
        when = f"{datetime.fromtimestamp(switch.at):%Y-%m-%d %H:%M:%S}"
        print(one_line(f"{what} is off{whose}, by {switch.by} at {when}: {switch.reason}", None))
    if not switches:
        print("Every tool is on.")
