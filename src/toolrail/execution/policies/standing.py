"""Standing approvals: "yes, and this tool for the rest of this conversation".

One is nothing but a mark on the record of the call that it was given with. So it is stored in the same commit as that
approval, and each later call is recorded as approved by the same person. All of this blocks.
"""

from typing import NamedTuple

from toolrail.execution.call import Call
from toolrail.execution.settings import ExecutorSettings
from toolrail.journal import lifecycle
from toolrail.journal.interface import Store
from toolrail.journal.keys import CallKey, is_callers_scope
from toolrail.journal.records import CallRecord

_CALLERS_SECONDS = 3600
"""How long one lasts where toolrail sees a caller but no conversation, as over MCP."""


class StandingApproval(NamedTuple):
    """A person's approval of a tool's later calls in one conversation.

    It covers the calls of scripts and inner agents too. The audit has its key in `details["under"]` of each approval
    that it gives. It ends if the tool's definition changes, or if the call that it was given with is denied or
    expires. It does not cover a call whose request would say that it is a repeat, unless the tool is `repeatable`.

    Over MCP, the client's form has a second box for it, and it lasts for that caller for an hour. Over standard input
    and output, it covers only the calls that are sent to the same server process.
    """

    key: str
    """The key of the request that it was given with. `revoke` takes it."""
    name: str
    by: str | None
    at: float
    expires_at: float | None
    caller: str | None
    tenant: str | None
    run_id: str | None


def standing_for(call: Call) -> StandingApproval | None:
    """Find one that covers a call. It is given for one definition of the tool, and to one caller and client."""
    context = call.context
    records = context.store.calls(standing="given", scope=context.scope, name=call.name)
    wanted = call.tool.definition, context.caller, context.tenant
    ours = [each for each in records if (each.subject.definition, each.caller, each.tenant) == wanted]
    client = CallKey(context.exchange or "").client()
    ours = [each for each in ours if CallKey(each.exchange or "").client() == client]
    return next(iter(_in_force(ours, context.store.now())), None)


def list_standing(
    store: Store, settings: ExecutorSettings | None = None, **equal: str | None
) -> list[StandingApproval]:
    """List those in force. Only with `settings` can it tell which a change to their tool has made void."""
    records = store.calls(states=(), with_texts=False, standing="given", **equal)
    return _in_force([each for each in records if settings is None or not _is_void(each, settings)], store.now())


def revoke_standing(store: Store, record: CallRecord, by: str | None) -> bool:
    """Take back those for the record's tool and conversation, since two people may each have given one."""
    given = store.calls(standing="given", scope=record.scope, name=record.name) if record.scope else []
    for each in given:
        store.update(each.key, lambda current: [lifecycle.Revoked(by)] if current.standing == "given" else [])
    return bool(_in_force(given, store.now()))


def _is_void(record: CallRecord, settings: ExecutorSettings) -> bool:
    """A tool that is not here may be another program's, in which its approval still holds."""
    definition = record.subject.definition
    tool = settings.find_anywhere(record.name, definition)
    return tool is not None and not (tool.definition == definition and tool.approval.standing)


def _in_force(records: list[CallRecord], now: float) -> list[StandingApproval]:
    found = []
    for record in records:
        if not record.approved:  # The approval itself has lapsed, as when a script never reached the call.
            continue
        if not record.may_have_taken_effect and (record.state == "expired" or record.is_overdue(now)):
            continue
        approval = next(verdict for verdict in reversed(record.verdicts) if verdict.type == "approved")
        expires_at = approval.at + _CALLERS_SECONDS if is_callers_scope(record.scope) else None
        if expires_at is None or now < expires_at:
            whose = record.caller, record.tenant, record.run_id
            found.append(StandingApproval(record.ticket, record.name, approval.by, approval.at, expires_at, *whose))
    return found
