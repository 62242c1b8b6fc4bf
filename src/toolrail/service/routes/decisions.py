"""People's answers to the calls that wait."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response

from toolrail.calls import Happened, NotHappened
from toolrail.errors import ToolError
from toolrail.execution.review.decisions import Answer, Approve, Deny, Reply, Settle
from toolrail.journal.records import CallRecord
from toolrail.runtime.workers import in_thread
from toolrail.service.auth.callers import Caller
from toolrail.service.decisions import conflict, decide
from toolrail.service.errors import json_response
from toolrail.service.routes.calls import find_call
from toolrail.service.routes.common import TheCaller, TheService
from toolrail.service.schemas.shapes import Conflict, Consent, Decided, Delivery, Denial, Settlement, errors
from toolrail.service.service import Service
from toolrail.spec import JsonObject
from toolrail.utils.digits import read_exactly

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
    """Give the result of a call whose tool returned `Later`. Whoever may decide the call may give it.

    So may its own caller, unless it is an error that would free a budget.
    """
    record = await find_call(service, caller, key, to_answer=True)
    value = ToolError(body.error) if body.error else await _exact(request, "result")
    return json_response(await _decide(service, caller, record, Answer(key, value)))


async def _decide(service: Service, caller: Caller, record: CallRecord, reply: Reply) -> JsonObject:
    """Record an answer, and resume what waited for it. Raises `Problem` unless it stands."""
    (decision,) = await decide(service, caller, [(reply, record)])
    latest = await in_thread(partial(service.journal.call, record.key))
    record = latest or record
    if decision.in_conflict:
        raise await conflict(service, record)
    (call,) = await in_thread(partial(service.views.calls, [record]))
    service.resume(record)
    return call | {"applied": decision.applied, "resumes": await service.can_resume(record)}


async def _exact(request: Request, field: str) -> Any:
    """Read a field of the body again, since the usual reader rounds an amount that has many digits."""
    return read_exactly(await request.body()).get(field)
