"""Answers that come over HTTP, by any route: who may give which, and how a refusal is told."""

import logging
from collections.abc import Sequence
from functools import partial

from toolrail.calls import Decision, NotHappened
from toolrail.errors import ToolError, UsageError
from toolrail.execution import Answer, Approve, CannotRunAgain, Deny, GiveResult, InvalidValue, Settle, decisions
from toolrail.journal.records import CallRecord
from toolrail.runtime.workers import in_thread
from toolrail.service.auth.callers import Caller
from toolrail.service.errors import Problem
from toolrail.service.service import Service

log = logging.getLogger("toolrail.service")

_VERBS = {Approve: "approved", Deny: "denied", Settle: "settled", GiveResult: "answered"}
_CANNOT_RUN = (
    "This call cannot run again: its run has moved on, or its caller may no longer make it. "
    'Settle it with {"happened": false, "run": false}, and ask for it anew.'
)


async def decide(service: Service, caller: Caller, answers: Sequence[tuple[Answer, CallRecord]]) -> list[Decision]:
    """Record a caller's answers to calls that they may see, all or none. Raises `Problem`."""
    if not answers:
        return []
    for reply, record in answers:
        _require_right(caller, reply, record)
        await _require_possible(service, reply, record)
    replies, first = [reply for reply, _ in answers], answers[0][1]
    record_all = partial(decisions.decide, service.journal, replies, by=caller.name, settings=service.executor.settings)
    try:
        decided = await in_thread(record_all)
    except InvalidValue as error:
        raise Problem(422, "validation", str(error), key=first.ticket) from error
    except CannotRunAgain as error:
        raise await conflict(service, first, _CANNOT_RUN, "cannot_run") from error
    except UsageError as error:
        raise await conflict(service, first, str(error)) from error
    for (reply, record), decision in zip(answers, decided, strict=True):
        if not decision.in_conflict:
            facts = {"key": decision.key, "tool": record.name, "by": caller.name, "applied": decision.applied}
            log.info(_VERBS[type(reply)], extra={"facts": facts})
    return decided


async def conflict(service: Service, record: CallRecord, detail: str = "", kind: str = "conflict") -> Problem:
    """Build the refusal that says which decision stands, and who made it."""
    (call,) = await in_thread(partial(service.views.calls, [record]))
    if not detail:
        detail = call.outcome.text
        if call.decisions and call.outcome.status not in ("denied", "not_happened"):
            last = call.decisions[-1]
            was_edited = any(each.type == "edited" for each in call.decisions[-2:])
            verb = f"changed and {last.type}" if was_edited else last.type
            detail = f"{last.by or 'Somebody'} {verb} this call. {detail}"
    problem = Problem(409, kind, detail, key=call.key, call=call.model_dump())
    problem.body |= {"applied": False, "decided_by": call.decided_by}
    return problem


def _require_right(caller: Caller, reply: Answer, record: CallRecord) -> None:
    """Refuse what a call's own caller, who may see it, must not say about it."""
    may_decide = caller.may_decide_call(record)
    match reply:
        case Approve() if not may_decide:
            raise Problem(403, "permission", f"Somebody else must approve this call of {record.name}.")
        case Approve() if record.terms and record.terms.not_caller and caller.owns(record):
            raise Problem(403, "permission", "You asked for this call, so somebody else must approve it.")
        case GiveResult(value=ToolError()) if record.charges and not may_decide:
            detail = f"A failure frees this call's budget, so it takes the right to decide on {record.name}."
            raise Problem(403, "permission", detail)


async def _require_possible(service: Service, reply: Answer, record: CallRecord) -> None:
    """Refuse what the journal would take, but what could never come true or comes too early."""
    can_be_settled = record.can_be_settled(service.journal.now())
    match reply:
        case Approve() if record.state == "waiting" and await service.calls.is_revoked(record):
            raise await conflict(service, record, "Its caller may no longer use this tool, so deny it.")
        case Settle() if record.state == "running" and not can_be_settled:
            raise await conflict(service, record)
        case Settle() if can_be_settled and reply.key != record.ticket:
            raise await conflict(service, record)
        case Settle(outcome=NotHappened(run=True)) if can_be_settled and await service.calls.is_revoked(record):
            raise await conflict(service, record, _CANNOT_RUN, "cannot_run")
        case GiveResult() if record.state == "running":
            tool = service.executor.settings.find_anywhere(record.name, record.subject.definition)
            if not (tool and tool.may_defer):
                raise await conflict(service, record)
