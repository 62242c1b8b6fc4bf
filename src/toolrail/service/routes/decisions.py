"""People's answers to the calls that wait."""

import logging
from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response

from toolrail.calls import Happened, NotHappened
from toolrail.errors import ToolError, UsageError
from toolrail.execution.review import decisions
from toolrail.execution.review.decisions import Answer, Approve, Deny, Settle
from toolrail.integrations.digits import read_exactly
from toolrail.journal.records import CallRecord
from toolrail.runtime.workers import in_thread
from toolrail.service.callers import Caller
from toolrail.service.problems import Problem, json_response
from toolrail.service.repeats import is_repeat
from toolrail.service.routes.calls import find_call
from toolrail.service.routes.common import TheCaller, TheService
from toolrail.service.service import Service
from toolrail.service.shapes import Conflict, Consent, Decided, Delivery, Denial, Settlement, errors
from toolrail.service.views import require_approver
from toolrail.spec import JsonObject

log = logging.getLogger("toolrail.service")

_VERBS = {Approve: "approved", Deny: "denied", Settle: "settled", Answer: "answered"}
_CANNOT_RUN = (
    "This call cannot run again: its run has moved on, or its caller may no longer make it. "
    'Settle it with {"happened": false, "run": false}, and ask for it anew.'
)

router = APIRouter(tags=["calls"], responses=errors(400, 404) | {409: {"model": Conflict}})


@router.post("/v1/calls/{key:path}/approve", response_model=Decided)
async def approve(
    service: TheService, caller: TheCaller, key: str, request: Request, body: Consent | None = None
) -> Response:
    """Approve a waiting call. Once enough people have, it or its run resumes automatically."""
    record = await find_call(service, caller, key, to_decide=True)
    arguments = await _exact(request, "arguments") if body else None
    return json_response(await _decide(service, caller, record, Approve(key, arguments)))


@router.post("/v1/calls/{key:path}/deny", response_model=Decided)
async def deny(service: TheService, caller: TheCaller, key: str, body: Denial | None = None) -> Response:
    """Refuse a call. Until it starts, this also takes back an approval."""
    record = await find_call(service, caller, key, to_decide=True)
    return json_response(await _decide(service, caller, record, Deny(key, body.reason if body else None)))


@router.post("/v1/calls/{key:path}/settle", response_model=Decided)
async def settle(service: TheService, caller: TheCaller, key: str, request: Request, body: Settlement) -> Response:
    """Say what came of a call whose outcome is unknown."""
    record = await find_call(service, caller, key, to_decide=True)
    outcome = Happened(await _exact(request, "output")) if body.happened else NotHappened(body.run)
    return json_response(await _decide(service, caller, record, Settle(key, outcome)))


@router.post("/v1/calls/{key:path}/result", response_model=Decided)
async def answer(service: TheService, caller: TheCaller, key: str, request: Request, body: Delivery) -> Response:
    """Give the result of a call whose tool returned `Later`. Its own caller may, and whoever may decide it."""
    record = await find_call(service, caller, key, to_answer=True)
    value = ToolError(body.error) if body.error else await _exact(request, "result")
    return json_response(await _decide(service, caller, record, Answer(key, value)))


async def _decide(service: Service, caller: Caller, record: CallRecord, reply: decisions.Reply) -> JsonObject:
    """Record an answer that the caller may give, and resume what waited for it. Raises `Problem` unless it stands."""
    journal = service.journal
    await _check(service, caller, record, reply)
    record_it = partial(decisions.decide, journal, [reply], by=caller.name, settings=service.executor.settings)
    try:
        (decision,) = await in_thread(record_it)
    except UsageError as error:
        raise await _refusal(service, record, reply, error) from error
    latest = await in_thread(partial(journal.call, record.key))
    record = latest or record
    (call,) = await in_thread(partial(service.views.calls, [record]))
    if not (decision.applied or is_repeat(reply, caller.name, decision, record, call, service.executor)):
        raise _conflict(call)
    facts = {"key": record.ticket, "tool": record.name, "by": caller.name, "applied": decision.applied}
    log.info(_VERBS[type(reply)], extra={"facts": facts})
    service.resume(record)
    return call | {"applied": decision.applied, "resumes": await service.can_resume(record)}


async def _check(service: Service, caller: Caller, record: CallRecord, reply: decisions.Reply) -> None:
    """Refuse what the journal would take, but what could never come true or comes too early."""
    if isinstance(reply, Approve) and record.state == "waiting":
        require_approver(caller, record)
        if await service.calls.is_revoked(record):
            raise await _conflict_over(service, record, "Its caller may no longer use this tool, so deny it.")
    elif isinstance(reply, Settle) and record.state != "done":
        if not (record.can_be_settled(service.journal.now()) and record.ticket == reply.key):
            raise await _conflict_over(service, record)
        if reply.outcome == NotHappened() and await service.calls.is_revoked(record):
            raise await _conflict_over(service, record, _CANNOT_RUN, "cannot_run")
    elif isinstance(reply, Answer) and record.state == "running":
        tool = service.executor.settings.find_anywhere(record.name, record.subject.definition)
        if not (tool and tool.may_defer):
            raise await _conflict_over(service, record)


async def _refusal(service: Service, record: CallRecord, reply: decisions.Reply, error: UsageError) -> Problem:
    """Tell a value that does not fit from an answer of the wrong kind."""
    has_edits = isinstance(reply, Approve) and reply.arguments and record.state == "waiting"
    if has_edits or (isinstance(reply, Answer) and record.state in ("deferred", "running")):
        return Problem(422, "validation", str(error), key=record.ticket)
    if isinstance(reply, Settle):
        return await _conflict_over(service, record, _CANNOT_RUN, "cannot_run")
    return await _conflict_over(service, record, str(error))


async def _conflict_over(service: Service, record: CallRecord, detail: str = "", kind: str = "conflict") -> Problem:
    (call,) = await in_thread(partial(service.views.calls, [record]))
    return _conflict(call, detail, kind)


def _conflict(call: JsonObject, detail: str = "", kind: str = "conflict") -> Problem:
    """Say which decision stands, and who made it."""
    if not detail:
        detail = call["outcome"]["text"]
        if call["decisions"] and call["outcome"]["status"] not in ("denied", "not_happened"):
            last = call["decisions"][-1]
            was_edited = any(each["type"] == "edited" for each in call["decisions"][-2:])
            detail = f"{last['by'] or 'Somebody'} {'changed and ' * was_edited}{last['type']} this call. {detail}"
    problem = Problem(409, kind, detail, key=call["key"], call=call)
    problem.body |= {"applied": False, "decided_by": call["decided_by"]}
    return problem


async def _exact(request: Request, field: str) -> Any:
    """Read a field of the body again, since the usual reader rounds an amount that has many digits."""
    return read_exactly(await request.body()).get(field)
