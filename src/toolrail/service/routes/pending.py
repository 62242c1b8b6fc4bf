"""Calls that wait for a person, and that person's answers."""

import logging
from contextlib import suppress
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response

from toolrail.calls import Happened, NotHappened
from toolrail.errors import NotFoundError
from toolrail.execution import decisions
from toolrail.execution.stored import dump_pending
from toolrail.journal.records import CallRecord
from toolrail.runtime.workers import in_thread
from toolrail.service.keys import ApiKey
from toolrail.service.problems import Problem, json_response, tool_problem
from toolrail.service.routes.common import Caller, TheService
from toolrail.service.routes.execute import dump_output
from toolrail.service.service import Service
from toolrail.service.shapes import Call, Denial, Inbox, Settlement, errors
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
    owner = None if caller.admin or caller.approve else caller.name
    records = await in_thread(partial(service.journal.pending, caller=owner))
    visible = [record for record in records if _may_see(caller, record)]
    page = [
        dump_pending(record.pending)
        | {"run_id": record.run_id, "created": record.created, "may_decide": caller.may_decide(record.name)}
        for record in visible[offset : offset + limit]
    ]
    return json_response({"pending": page, "total": len(visible)})


@router.post("/v1/calls/{key:path}/approve", response_model=Call, responses=errors(404, 409))
async def approve(service: TheService, caller: Caller, key: str) -> Response:
    """Let a waiting call run. It, or its run, then goes on by itself."""
    if service.calls.is_revoked(await _find(service, caller, key, to_decide=True)):
        raise Problem(409, "conflict", "Its caller may no longer use this tool, so it can only be denied.", key=key)
    record = await in_thread(partial(decisions.approve, service.journal, key, by=caller.name))
    return _conclude(service, caller, "approved", record, record.approved and record.ticket == key)


@router.post("/v1/calls/{key:path}/deny", response_model=Call, responses=errors(400, 404, 409))
async def deny(service: TheService, caller: Caller, key: str, body: Denial | None = None) -> Response:
    """Refuse a call. Until it starts, this also takes back an approval."""
    await _find(service, caller, key, to_decide=True)
    record = await in_thread(partial(decisions.deny, service.journal, key, body.reason if body else "", by=caller.name))
    return _conclude(service, caller, "denied", record, record.state == "denied")


@router.post("/v1/calls/{key:path}/settle", response_model=Call, responses=errors(400, 404, 409))
async def settle(service: TheService, caller: Caller, key: str, body: Settlement) -> Response:
    """Say what came of a call whose outcome is unknown."""
    record = await _find(service, caller, key, to_decide=True)
    if not (record.in_doubt and record.ticket == key):
        raise _conflict("settled", record)
    outcome = Happened(body.output) if body.happened else NotHappened()
    record = await in_thread(partial(decisions.settle, service.journal, key, outcome, by=caller.name))
    return _conclude(service, caller, "settled", record, record.state == ("done" if body.happened else "ready"))


# Last, since its path also matches those above.
@router.get("/v1/calls/{key:path}", response_model=Call, responses=errors(404))
async def read_call(service: TheService, caller: Caller, key: str) -> Response:
    """Where a recorded call stands. Once it is done, its own caller gets its result here."""
    record = await _find(service, caller, key)
    body = dump_call(record)
    is_answered = record.state in ("done", "denied") and (caller.admin or record.caller == caller.name)
    if is_answered and (result := await service.calls.repeat(record)):
        body |= {"error": tool_problem(result.error).body} if result.error else dump_output(result)
    elif record.state == "ready" and record.result and not record.run_id:
        detail = "It was tried, and failed without taking effect. It runs again only if it is sent again under its key."
        body["error"] = {"detail": detail, "type": record.result["error"]["type"]}
    return json_response(body)


def dump_call(record: CallRecord) -> JsonObject:
    """Without its stored result, which has not passed the middleware that may redact it."""
    return {
        "key": record.ticket,
        "name": record.name,
        "arguments": record.pending.arguments,
        "caller": record.caller,
        "run_id": record.run_id,
        "state": "unknown" if record.in_doubt else record.state,
        "decided_by": record.decided_by,
        "reason": record.reason,
    }


def _may_see(caller: ApiKey, record: CallRecord) -> bool:
    was_asked = record.state == "waiting" or record.in_doubt or record.decided_by is not None
    return caller.admin or record.caller == caller.name or (was_asked and caller.may_decide(record.name))


async def _find(service: Service, caller: ApiKey, key: str, *, to_decide: bool = False) -> CallRecord:
    with suppress(NotFoundError):
        record = await in_thread(partial(decisions.find, service.journal, key))
        if to_decide and caller.may_decide(record.name):
            return record
        if _may_see(caller, record):
            if to_decide:
                raise Problem(403, "permission", f"This key may not decide on calls of {record.name}.")
            return record
    raise Problem(404, "not_found", "There is no call with this key.")


def _conclude(service: Service, caller: ApiKey, verb: str, record: CallRecord, stands: bool) -> Response:
    """`stands` says that the record agrees with this decision, and not with an earlier one."""
    if not stands:
        raise _conflict(verb, record)
    log.info(verb, extra={"facts": {"key": record.ticket, "tool": record.name, "by": caller.name}})
    if record.run_id or record.state == "ready":
        service.go_on(record)
    return json_response(dump_call(record))


def _conflict(verb: str, record: CallRecord) -> Problem:
    state = dump_call(record)["state"]
    return Problem(409, "conflict", f"This call cannot be {verb}: its state is now {state}.", key=record.ticket)
