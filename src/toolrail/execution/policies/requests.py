"""Wording a request for approval: what the call does, and anything else that the person should know."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from toolrail.errors import Denied
from toolrail.execution.call import Call
from toolrail.execution.policies.contract import Ask
from toolrail.execution.policies.twins import repeat_warning
from toolrail.execution.settings import BoundTool, digest
from toolrail.execution.stored_form import new_record, runs_as_recorded, subject_of
from toolrail.journal import lifecycle
from toolrail.journal.lifecycle import Change
from toolrail.journal.records import CallRecord, Terms
from toolrail.journal.subjects import Identity
from toolrail.rendering import clip
from toolrail.schema.validation.aliases import by_schema_name

log = logging.getLogger("toolrail")

MAX_SUMMARY = 2000


@dataclass(slots=True)
class DraftRequests:
    """Requests that are collected and not yet stored, so that a script's whole plan can be asked for in one commit."""

    changes: list[Change] = field(default_factory=list)
    identities: dict[str, list[Identity]] = field(default_factory=dict)
    """The identity of each, by its `action`."""

    def add(self, call: Call, record: CallRecord | None, request: lifecycle.Requested) -> CallRecord:
        """Collect a request, and give the call's record as it will be once that is stored."""
        record = record or new_record(call)
        self.changes.append((record, [request]))
        if call.identity:
            self.identities.setdefault(call.identity.action, []).append(call.identity)
        return lifecycle.advance(record, request, call.context.store.now())


def require_caller(call: Call) -> None:
    """Raise `Denied` if the call's caller may not approve it, and has no name by which to be kept from that."""
    if call.tool.approval.not_caller and call.context.caller is None:
        log.error("%s has not_caller=True, so each of its calls needs a caller. Pass caller=.", call.name)
        raise Denied("This call has not run: somebody other than its caller must approve it, and it has no caller.")


def nobody_to_ask(record: CallRecord | None, asks: Sequence[Ask]) -> Denied:
    """Give the error of a call that needs approval, where no approval can be had."""
    if record and record.approved:
        return Denied("This is not the call that was approved, so it has not run.")
    reasons = (ask.reason for ask in asks if ask.reason)
    return Denied(" ".join(["This call needs a person's approval, so it has not run.", *reasons]))


def untold_repeat() -> Denied:
    """Give the error of an approved call that would have to be asked about again, where it cannot be."""
    return Denied("This call has not run: it has become a repeat of an identical one, and its approver was not told.")


async def ask_approver(call: Call, record: CallRecord | None, request: lifecycle.Requested) -> lifecycle.Event:
    """Put a request to the executor's `approver`, and give the event for its answer. Only `True`, in time, approves."""
    approver, backend, expires = call.context.approver, call.backend, call.tool.approval.expires
    assert approver
    asked = lifecycle.advance(record or new_record(call), request, 0).pending
    pending = replace(asked, key=str(call.key), arguments=by_schema_name(call.fresh_values()))
    asked_at = backend.monotonic()
    is_approved = await backend.hook(approver, pending) is True
    if expires is not None and backend.monotonic() - asked_at >= expires:
        return lifecycle.Expired()
    return lifecycle.Approved(None) if is_approved else lifecycle.Denied(None)


def new_request(
    call: Call, record: CallRecord | None, asks: Sequence[Ask], drafts: DraftRequests | None
) -> lifecycle.Requested:
    """Build the request for a call that policies want a person to decide. It blocks."""
    approval, context = call.tool.approval, call.context
    warning = repeat_warning(call, record, drafts.identities if drafts else {})
    notes = [
        reason_to_ask_again(call, record) if record and record.terms else None,
        *(ask.reason for ask in asks),
        warning.text,
    ]
    terms = Terms(
        approval.people,
        approval.not_caller,
        [] if call.resends else list(approval.editable),  # One key cannot stand for two amounts.
        summarize(call.tool, call.fresh_values()),
        " ".join(filter(None, notes)),
        _outline(call.tool),
        [name for name in call.tool.dependencies if name in context.given],
        [name for ask in asks for name in ask.unknown],
        approval.standing and context.scope is not None,
        nth=warning.nth,
        resends=call.resends,
        counted_at=warning.counted_at,
    )
    expires_at = approval.expires and context.store.now() + approval.expires
    charges = () if call.resends else call.charges  # A resend spends nothing more.
    return lifecycle.Requested(subject_of(call), terms, expires_at, charges, context.operator)


def reason_to_ask_again(call: Call, record: CallRecord) -> str | None:
    """Say why the answers to the record's request do not count for this call. None if they do."""
    terms, approval = record.terms or Terms(), call.tool.approval
    if record.subject.definition != call.tool.definition:
        before, now = terms.outline, _outline(call.tool)
        changed = [part for part in {**before, **now} if before and before.get(part) != now.get(part)]
        what = f": {', '.join(changed)}" if changed else ""
        return f"Asked again, because the tool's definition has changed{what}."
    if not runs_as_recorded(call, record):
        return "Asked again, because the arguments are no longer those that were shown."
    if approval.people > terms.people or approval.not_caller > terms.not_caller:
        return "Asked again, because the rule for who must approve has changed."
    if terms.resends not in (None, call.resends):
        return "Asked again, because the call that it was to send again was undone or did not happen."
    return None


def summarize(tool: BoundTool, values: Mapping[str, Any]) -> str:
    """Give what the tool's `describe` says. If that fails, the person still sees the arguments."""
    try:
        return clip(str(tool.options.describe(values)), MAX_SUMMARY) if tool.options.describe else ""
    except Exception:
        log.exception("The describe function of %r failed.", tool.name)
        return ""


def _outline(tool: BoundTool) -> dict[str, str]:
    spec = tool.tool.spec
    schema = dict(spec.parameters)
    required = schema.pop("required", ())
    parts = {f"the parameter {name}": [node, name in required] for name, node in schema.pop("properties", {}).items()}
    parts |= {"its description": [spec.description], "its effect": [spec.effect], "its nested types": [schema]}
    return {part: digest({"": value})[:8] for part, value in parts.items()}
