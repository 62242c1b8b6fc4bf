"""Calls that wait for a person, and that person's answers."""

import logging
from contextlib import suppress
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response

from toolrail.calls import Happened, NotHappened
from toolrail.errors import NotFoundError, UsageError
from toolrail.execution import decisions
from toolrail.execution.decisions import Approve, Deny, Settle
from toolrail.journal.records import CallRecord
from toolrail.journal.serialization import dump_pending
from toolrail.journal.store import PendingFilter
from toolrail.runtime.workers import in_thread
from toolrail.service.keys import ApiKey
from toolrail.service.problems import Problem, json_response, tool_problem
from toolrail.service.routes.common import Caller, TheService
from toolrail.service.routes.execute import dump_output
from toolrail.service.service import Service
from toolrail.service.shapes import Call, Consent, Decided, Denial, Inbox, Settlement, errors
from toolrail.spec import JsonObject

log = logging.getLogger("toolrail.service")

router = APIRouter(tags=["calls"])


@router.get("/v1/pending", response_model=Inbox)
async def list_pending(
    service: TheService,
    caller: Caller,
    limit: Annotated[int, Query(ge=1, le=1000)] = 100,
    offset: Annotated[int, Query(ge=0)] = 0,
) -> Response:
    """The calls that wait, oldest first: this key's own, and those that it may decide."""
    journal, which = service.journal, PendingFilter()
    if not (caller.admin or caller.approve is True):
        which = PendingFilter(caller=caller.name, or_tools=list(caller.approve or ()))
    records = await in_thread(partial(journal.pending, which, limit=limit, offset=offset))
    page = [
        dump_pending(record.pending) | {"created": record.created, "may_decide": caller.may_decide(record.name)}
        for record in records
    ]
    return json_response({"pending": page, "total": await in_thread(partial(journal.count_pending, which))})


@router.post("/v1/calls/{key:path}/approve", response_model=Decided, responses=errors(400, 404, 409))
async def approve(service: TheService, caller: Caller, key: str, body: Consent | None = None) -> Response:
    """Approve a waiting call. Once enough people have, it or its run resumes automatically."""
    if service.calls.is_revoked(await _find(service, caller, key, to_decide=True)):
        raise Problem(409, "conflict", "Its caller may no longer use this tool, so it can only be denied.", key=key)
    return await _decide(service, caller, Approve(key, body.arguments if body else None), "approved")


@router.post("/v1/calls/{key:path}/deny", response_model=Decided, responses=errors(400, 404, 409))
async def deny(service: TheService, caller: Caller, key: str, body: Denial | None = None) -> Response:
    """Refuse a call. Until it starts, this also takes back an approval."""
    await _find(service, caller, key, to_decide=True)
    return await _decide(service, caller, Deny(key, body.reason if body else None), "denied")


@router.post("/v1/calls/{key:path}/settle", response_model=Decided, responses=errors(400, 404, 409))
async def settle(service: TheService, caller: Caller, key: str, body: Settlement) -> Response:
    """Say what came of a call whose outcome is unknown."""
    record, now = await _find(service, caller, key, to_decide=True), service.journal.now()
    if not (record.is_in_doubt(now) and record.ticket == key):
        raise _conflict("settled", record, now)
    outcome = Happened(body.output) if body.happened else NotHappened(body.run)
    return await _decide(service, caller, Settle(key, outcome), "settled")


# Last, since its path also matches those above.
@router.get("/v1/calls/{key:path}", response_model=Call, responses=errors(404))
async def read_call(service: TheService, caller: Caller, key: str) -> Response:
    """Where a recorded call stands. Once it is done, its own caller gets its result here."""
    record = await _find(service, caller, key)
    body = dump_call(record, service.journal.now())
    is_answered = record.state in ("done", "denied", "expired") and (caller.admin or record.caller == caller.name)
    if is_answered and (result := await service.calls.repeat(record)):
        body |= {"error": tool_problem(result.error).body} if result.error else dump_output(result)
    elif record.state == "failed" and record.result and not record.run_id:
        detail = "It was tried, and failed without taking effect. It runs again only if it is sent again under its key."
        body["error"] = {"detail": detail, "type": record.result["error"]["type"]}
    return json_response(body)


def dump_call(record: CallRecord, now: float) -> JsonObject:
    """Describe a call without its stored result, which middleware may not let this caller see."""
    last = record.verdicts[-1] if record.verdicts else None
    state = "unknown" if record.is_in_doubt(now) else "expired" if record.is_overdue(now) else record.state
    return {
        "key": record.ticket,
        "name": record.name,
        "arguments": record.subject.shown,
        "caller": record.caller,
        "run_id": record.run_id,
        "state": {"failed": "ready", "delegated": "running"}.get(state, state),
        "decided_by": last and last.by,
        "reason": last.reason if last else "",
    }


def _may_see(caller: ApiKey, record: CallRecord, now: float) -> bool:
    was_asked = record.state in ("waiting", "deferred") or record.is_in_doubt(now) or bool(record.verdicts)
    return caller.admin or record.caller == caller.name or (was_asked and caller.may_decide(record.name))


async def _find(service: Service, caller: ApiKey, key: str, *, to_decide: bool = False) -> CallRecord:
    with suppress(NotFoundError):
        record = await in_thread(partial(decisions.find, service.journal, key))
        if to_decide and caller.may_decide(record.name):
            return record
        if _may_see(caller, record, service.journal.now()):
            if to_decide:
                raise Problem(403, "permission", f"This key may not decide on calls of {record.name}.")
            return record
    raise Problem(404, "not_found", "There is no call with this key.")


async def _decide(service: Service, caller: ApiKey, reply: decisions.Reply, verb: str) -> Response:
    """Record an answer. It is a conflict if another decision stands, or if it is for a request that was replaced."""
    journal = service.journal
    decide = partial(decisions.decide, journal, [reply], by=caller.name, settings=service.executor.settings)
    try:
        (decision,) = await in_thread(decide)
    except UsageError as error:
        raise Problem(409, "conflict", str(error), key=reply.key) from error
    record = await in_thread(partial(decisions.find, journal, reply.key))
    has_voted = verb == "approved" and caller.name in record.pending.approved_by
    is_repeated = (decision.status == verb or has_voted) and (verb == "denied" or decision.key == reply.key)
    if not (decision.applied or is_repeated):
        raise _conflict(verb, record, journal.now())
    log.info(verb, extra={"facts": {"key": record.ticket, "tool": record.name, "by": caller.name}})
    if record.run_id or record.state == "ready":
        service.resume(record)
    return json_response(dump_call(record, journal.now()) | {"applied": decision.applied})


def _conflict(verb: str, record: CallRecord, now: float) -> Problem:
    state = dump_call(record, now)["state"]
    return Problem(409, "conflict", f"This call cannot be {verb}: its state is now {state}.", key=record.ticket)
