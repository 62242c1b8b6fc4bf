"""The methods of `ToolExecutor` by which an operator stops tools without a deploy, and takes back trust."""

import logging
from typing import TYPE_CHECKING

from toolrail.errors import UsageError
from toolrail.execution.policies.standing import StandingApproval, list_standing, revoke_standing
from toolrail.execution.review.decisions import Key, find, key_of
from toolrail.execution.settings import ExecutorSettings
from toolrail.journal.interface import Store
from toolrail.journal.records import Switch
from toolrail.runtime.workers import async_twin
from toolrail.utils.checks import close_names, nearest, require, require_name

if TYPE_CHECKING:
    from toolrail.journal.store import Journal

log = logging.getLogger("toolrail")

MAX_REASON = 500


class Controls:
    """With a journal, these hold for every process that shares it. Without one, they hold for this executor."""

    settings: ExecutorSettings
    store: Store
    journal: "Journal | None"

    def disable(self, tool: str = "*", *, tenant: str | None = None, by: str, reason: str) -> bool:
        """Switch a tool off. New calls are refused, and approved ones wait. False if that switch was off already.

        A write checks the switch in the commit that claims it. Another process notices that a read is off within 50 ms,
        and while the journal is away it goes by what it last saw. Without a journal, a switch holds for its own
        executor.

        An approved call waits with `waits_for == "switch"`, and its approval can still expire or be denied meanwhile. A
        script that has begun to write pauses at its next write, and so does its rollback. A paused script or inner
        agent stays paused while it is itself switched off, or while a tool that the script has read is.

        An undo is a write with a name of its own, such as `refund.undo`. So `"*"` stops it, and `refund` does not.

        Args:
            tool: The tool's name, or `"*"` for every write.
            tenant: Only for this tenant's calls. A warning is logged if the journal has never seen it.
            by: Who does it, for the audit.
            reason: What the model and other operators are told.
        """
        require_tool(self.settings, tool)
        has_changed = set_switch(self.store, tool, tenant, by, reason, is_off=True)
        warning = doubt_about_tenant(self.journal, tenant)
        if warning:
            log.warning("%s", warning)
        return has_changed

    def enable(self, tool: str = "*", *, tenant: str | None = None, by: str, reason: str = "") -> bool:
        """Take back the `disable` that had this `tool` and `tenant`, and no other. False if there was none."""
        return set_switch(self.store, tool, tenant, by, reason, is_off=False)

    def disabled(self) -> list[Switch]:
        """List the switches that are off, oldest first."""
        return list(self.store.switches.read())

    def standing(self, *, tenant: str | None = None, caller: str | None = None) -> list[StandingApproval]:
        """List the standing approvals that are in force, oldest first."""
        return list_standing(self.store, self.settings, tenant=tenant, caller=caller)

    def revoke(self, key: Key, *, by: str | None = None, tenant: str | None = None) -> bool:
        """Take back a standing approval, by its key. False if it was not in force. `tenant` is as for `approve`."""
        return revoke_standing(self.store, find(self.store, key_of(key), tenant), by)

    adisable = async_twin(disable)
    aenable = async_twin(enable)
    arevoke = async_twin(revoke)


def require_tool(settings: ExecutorSettings, tool: str) -> None:
    """A misspelt name must not look like a tool that has been stopped."""
    names = settings.all_names()
    if tool != "*" and tool not in names:
        raise UsageError(f"There is no tool {tool!r} to switch off. {nearest(str(tool), sorted(names))}")


def doubt_about_tenant(journal: "Journal | None", tenant: str | None) -> str | None:
    """Word a warning if a switch's tenant may be misspelt. It is no error, since a switch may be set in advance."""
    if journal is None or tenant is None:
        return None
    known = journal.tallies.tenants()
    if tenant in known:
        return None
    close = close_names(tenant, known)
    hint = f" Did you mean {' or '.join(map(repr, close))}?" if close else ""
    return f"The journal has never seen the tenant {tenant!r}, so this switch may stop nobody.{hint}"


def set_switch(
    store: Store, tool: str, tenant: str | None, by: str, reason: str, *, is_off: bool, is_tenants_own: bool = False
) -> bool:
    """Throw a switch, in a process that may not have the tool. Tell whether that has changed anything."""
    require_name("tool", tool)
    require_name("by", by)
    require(by.strip(), "by must be a name")
    if tenant is not None:
        require_name("tenant", tenant)
    require(isinstance(reason, str) and len(reason) <= MAX_REASON, f"A reason has at most {MAX_REASON} characters")
    require(reason.strip() or not is_off, "Give a reason, which the model and other operators will read")
    return store.switches.set(Switch(tool, tenant, by, reason, store.now(), is_tenants_own), is_off)
