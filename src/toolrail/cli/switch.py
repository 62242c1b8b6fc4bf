"""`toolrail disable` and `toolrail enable`."""

from datetime import datetime

from toolrail.cli.options import By, Location, open_journal, operator_name
from toolrail.cli.target import executor_of, load_target
from toolrail.cli.terminal import one_line
from toolrail.execution import set_switch
from toolrail.journal.store import DEFAULT_PATH, Journal
from toolrail.utils.checks import require


def disable(
    tool: str | None = None,
    /,
    *,
    reason: str = "",
    tenant: str | None = None,
    by: By = None,
    target: str | None = None,
    journal: Location = DEFAULT_PATH,
) -> None:
    """Switch a tool off in every process that shares the journal. With no tool, list what is off.

    Args:
        tool: The tool's name, or "*" for every write.
        reason: What the model and other operators are told. It is required with a tool.
        tenant: Only for this tenant's calls.
        target: The tools, as file.py or a module. It is needed only for a tool that the audit has never seen.
    """
    store = open_journal(journal)
    require(tool or not (reason or tenant), 'Name the tool, or "*" for every write')
    if tool:
        is_known = tool == "*" or _is_tool(tool, store, target)
        require(is_known, f"The audit has no call of {tool!r}. Check its spelling, or pass the --target that has it")
        if not set_switch(store, tool, tenant, operator_name(by), reason, is_off=True):
            print("Nothing changed: that switch was off already.")
    _print_switches(store)


def enable(
    tool: str, /, *, reason: str = "", tenant: str | None = None, by: By = None, journal: Location = DEFAULT_PATH
) -> None:
    """Take back the `disable` that had this tool and tenant.

    Args:
        tool: The tool's name, or "*".
        reason: Why, for the record.
        tenant: The tenant that it was switched off for.
    """
    store = open_journal(journal)
    if not set_switch(store, tool, tenant, operator_name(by), reason, is_off=False):
        print("Nothing changed: no such switch was off.")
    _print_switches(store)


def _is_tool(name: str, journal: Journal, target: str | None) -> bool:
    if target:
        return name in executor_of(load_target(target)).settings.all_names()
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
