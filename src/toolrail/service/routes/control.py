"""Stopping a tool, and trusting one: switches and standing approvals."""

from fastapi import APIRouter
from pydantic import Field

from toolrail.errors import UsageError
from toolrail.execution import doubt_about_tenant, require_tool, set_switch
from toolrail.journal.records import Switch
from toolrail.runtime.workers import in_thread
from toolrail.service.auth.callers import Caller
from toolrail.service.errors import Problem
from toolrail.service.routes.common import TheCaller, TheService
from toolrail.service.schemas.requests import SwitchOrder
from toolrail.service.schemas.responses import Call, Shown, errors

router = APIRouter(tags=["control"])


class SwitchLine(Shown):
    tool: str = Field(description='Its name, or "*" for every write')
    tenant: str | None = Field(description="Null if it is off for everybody")
    by: str
    reason: str
    at: float
    may_enable: bool


class SwitchList(Shown):
    switches: list[SwitchLine] = Field(description="Those that are off, oldest first")
    tools: list[str] = Field(description="The tools that you may switch off. Only an admin has any")
    warning: str | None = Field(default=None, description="After `disable`, that its tenant may be misspelt")


class StandingLine(Shown):
    key: str = Field(description="The key of the call that it was given with")
    name: str
    by: str | None
    at: float
    expires_at: float | None = Field(description="Null if it lasts as long as its conversation")
    caller: str | None
    tenant: str | None
    run_id: str | None


class StandingList(Shown):
    standing: list[StandingLine] = Field(description="Oldest first")


@router.get("/v1/switches")
async def list_switches(service: TheService, caller: TheCaller) -> SwitchList:
    """The switches that stop tools which the caller may use or decide."""
    lines = [
        SwitchLine.of(switch, may_enable=_may_enable(caller, switch))
        for switch in await in_thread(service.executor.disabled)
        if _concerns(caller, switch)
    ]
    return SwitchList(switches=lines, tools=sorted(service.executor.settings.all_names()) if caller.admin else [])


@router.post("/v1/switches/disable")
async def disable(service: TheService, caller: TheCaller, body: SwitchOrder) -> SwitchList:
    """Switch a tool off, on every replica. New calls are refused, and approved ones wait. It takes an admin.

    A tenant's admin reaches only that tenant. An admin with no tenant reaches any one tenant, or all.
    """
    tenant = _tenant_of(caller, body)
    try:
        require_tool(service.executor.settings, body.tool)
        order = service.executor.store, body.tool, tenant, caller.name, body.reason
        await in_thread(set_switch, *order, is_off=True, is_tenants_own=not caller.is_operator)
    except UsageError as error:
        raise Problem(422, "validation", str(error)) from error
    switches = await list_switches(service, caller)
    if caller.is_operator:  # Nobody else names a tenant, or may learn which there are.
        switches.warning = await in_thread(doubt_about_tenant, service.journal, tenant)
    return switches


@router.post("/v1/switches/enable")
async def enable(service: TheService, caller: TheCaller, body: SwitchOrder) -> SwitchList:
    """Take back the switch that has this tool and tenant. The calls that it held then run.

    A tenant's admin cannot take back the switch of an admin who has no tenant.
    """
    tenant = _tenant_of(caller, body)
    for switch in await in_thread(service.executor.disabled):
        if (switch.tool, switch.tenant) == (body.tool, tenant):
            if not _may_enable(caller, switch):
                raise Problem(403, "permission", "An operator switched this off, so only one can switch it on.")
            await service.executor.aenable(body.tool, tenant=tenant, by=caller.name, reason=body.reason)
    return await list_switches(service, caller)


@router.get("/v1/standing")
async def list_standing(service: TheService, caller: TheCaller) -> StandingList:
    """The standing approvals in force: those for the caller's own calls, and for the calls that they may decide."""
    in_force = await in_thread(service.executor.standing, tenant=caller.tenant)
    in_reach = [each for each in in_force if caller.is_operator or each.tenant == caller.tenant]
    theirs = [each for each in in_reach if each.caller == caller.name or caller.may_decide(each.name)]
    return StandingList(standing=[StandingLine.of(each) for each in theirs])


@router.post("/v1/calls/{key:path}/revoke", responses=errors(404))
async def revoke(service: TheService, caller: TheCaller, key: str) -> Call:
    """Take back the standing approval that was given with a call. Whoever may see the call may do so."""
    record = await service.find_call(caller, key)
    await service.executor.arevoke(key, by=caller.name)
    latest = await in_thread(service.journal.call, record.key)
    (call,) = await in_thread(service.views.calls, [latest or record])
    return call


def _tenant_of(caller: Caller, order: SwitchOrder) -> str | None:
    """Give the tenant that an order is for, if the caller may give it."""
    if not caller.admin:
        raise Problem(403, "permission", "Only an admin may switch a tool off or on.")
    if not (caller.is_operator or order.tenant in (None, caller.tenant)):
        raise Problem(403, "permission", "You may switch tools only for your own tenant.")
    return order.tenant if caller.is_operator else caller.tenant


def _concerns(caller: Caller, switch: Switch) -> bool:
    is_in_reach = caller.is_operator or switch.tenant in (None, caller.tenant)
    return is_in_reach and (switch.tool == "*" or caller.may_call(switch.tool) or caller.may_decide(switch.tool))


def _may_enable(caller: Caller, switch: Switch) -> bool:
    """A tenant's admin may take back only what that tenant's admins have ordered, or an operator could stop nobody."""
    return caller.is_operator or (caller.admin and switch.is_tenants_own and switch.tenant == caller.tenant)
