"""Who is calling, and what they may see and do. Every right ends at the caller's tenant."""

from collections.abc import Collection, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from toolrail.errors import UsageError
from toolrail.journal.records import CallRecord, RunRecord
from toolrail.journal.search import View
from toolrail.tools.undo import undo_name, undone_tool
from toolrail.utils.checks import require, require_name, require_rate

Identity = tuple[str | None, str | None]
"""A caller is known by name and tenant. Two tenants may each have a caller of one name."""


@dataclass(frozen=True, slots=True)
class Caller:
    """Who is calling. The name is the `caller` of their calls and runs, and the `by` of their decisions.

    Args:
        tenant: The organisation that they belong to. Their rights cover only its calls and runs. It also fills a
            dependency named `tenant`, unless `deps` has one.
        tools: The names of the tools that they may see and call. By default, that is all of them.
        approve: Whether they may see and decide every caller's pending calls; or the tools for which they may.
        admin: They may decide every call of their tenant, and read, cancel, resume and undo every run. With no tenant,
            that covers all tenants.
        metrics: They may read `/metrics`, which sums up their tenant's calls; with no tenant, those of all tenants.
        deps: Values that override the executor's `deps`, for this caller's calls.
        rate_limit: How many requests they may make, such as "600/minute".
    """

    name: str
    _: KW_ONLY
    tenant: str | None = None
    tools: Collection[str] | None = None
    approve: bool | Collection[str] = False
    admin: bool = False
    metrics: bool = False
    deps: Mapping[str, Any] | None = field(default=None, repr=False)
    rate_limit: str | None = None

    def __post_init__(self) -> None:
        require_name("A caller's name", self.name)
        require(self.name.strip(), "A caller's name cannot be blank")
        try:
            if self.tenant is not None:
                require_name("tenant", self.tenant)
            require(self.tools is None or _are_names(self.tools), "tools takes a list of names")
            is_right = isinstance(self.approve, bool) or _are_names(self.approve)
            require(is_right, "approve takes true, false or a list of tools' names")
            require(isinstance(self.admin, bool), "admin takes true or false")
            require(isinstance(self.metrics, bool), "metrics takes true or false")
            require(self.deps is None or isinstance(self.deps, Mapping), "deps takes a table of values")
            if self.rate_limit is not None:
                require_rate(self.rate_limit)
        except UsageError as error:
            raise UsageError(f"The caller {self.name!r}: {error}") from None

    @property
    def identity(self) -> Identity:
        return self.name, self.tenant

    @property
    def is_operator(self) -> bool:
        """Whether their rights span all tenants."""
        return self.admin and self.tenant is None

    @property
    def dependencies(self) -> Mapping[str, Any] | None:
        """The dependencies of their calls: `deps`, with the tenant."""
        return self.deps if self.tenant is None else {"tenant": self.tenant, **(self.deps or {})}

    def may_call(self, tool: str) -> bool:
        return self.tools is None or tool in self.tools

    def may_decide(self, tool: str) -> bool:
        """Tell whether they may decide their own tenant's calls of a tool."""
        return self.admin or (self.approve if isinstance(self.approve, bool) else undone_tool(tool) in self.approve)

    def may_decide_call(self, call: CallRecord) -> bool:
        return self._reaches(call) and self.may_decide(call.name)

    def owns(self, work: CallRecord | RunRecord) -> bool:
        return (work.caller, work.tenant) == self.identity

    def may_manage(self, work: CallRecord | RunRecord) -> bool:
        """Tell whether they may read all of a run or a call, results included, and cancel or resume it."""
        return self.owns(work) or (self.admin and self._reaches(work))

    def _reaches(self, work: CallRecord | RunRecord) -> bool:
        return work.tenant == self.tenant or self.is_operator


def own_view(caller: Caller) -> View:
    """Give the runs and calls that a caller may read whole."""
    return View(caller.tenant, None if caller.admin else caller.name, every_tenant=caller.is_operator)


def approvers_view(caller: Caller) -> View:
    """Give `own_view`, with the calls that the caller may decide."""
    if caller.admin or not caller.approve:
        return own_view(caller)
    if caller.approve is True:
        return View(caller.tenant, None)
    return View(caller.tenant, caller.name, [*caller.approve, *map(undo_name, caller.approve)])


def may_see(caller: Caller, record: CallRecord, now: float) -> bool:
    """An approver sees another's call only once it has been put to people."""
    was_asked = record.terms or record.verdicts or record.state in ("deferred", "expired") or record.is_in_doubt(now)
    return caller.may_manage(record) or bool(was_asked and caller.may_decide_call(record))


def may_approve(caller: Caller, record: CallRecord) -> bool:
    """Tell whether the call waits for an approval that this caller can still give."""
    pending = record.pending
    barred = list(pending.approved_by)
    if record.caller and record.terms and record.terms.not_caller:
        barred.append(record.caller)
    is_barred = caller.name.strip().casefold() in {name.strip().casefold() for name in barred}
    return caller.may_decide_call(record) and pending.needs_approval and not is_barred


def _are_names(names: object) -> bool:
    return isinstance(names, list | tuple | set | frozenset) and all(isinstance(name, str) for name in names)
