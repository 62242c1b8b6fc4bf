"""Recorded calls: those that wait, each one's page, and people's answers to them."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response

from toolrail.calls import Happened, NotHappened, ToolResult, WaitsFor
from toolrail.errors import ToolError
from toolrail.execution import Answer, Approve, Deny, GiveResult, Settle, budgets_left
from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallRecord
from toolrail.journal.search import Filter
from toolrail.journal.serialization import load_result
from toolrail.runtime.workers import in_thread
from toolrail.service.auth.callers import Caller, approvers_view, may_approve, own_view
from toolrail.service.decisions import conflict, decide
from toolrail.service.errors import json_response, tool_problem
from toolrail.service.routes.common import IDEMPOTENCY_KEY, Text, TheCaller, TheFilter, TheService
from toolrail.service.routes.execute import dump_output
from toolrail.service.schemas.requests import Consent, Delivery, Denial, Settlement
from toolrail.service.schemas.responses import CallList, CallPage, Conflict, Decided, Inbox, errors
from toolrail.service.service import Service
from toolrail.utils.digits import read_exactly

_MAX_OFFSET = 2**31
_REFUSALS = errors(400, 404) | {409: {"model": Conflict}}

router = APIRouter(tags=["calls"])


@router.get("/v1/pending")
async def list_pending(
    service: TheService,
    viewer: TheCaller,
    q: Annotated[str, Query(max_length=200, description="Words of the summary, the arguments or the key")] = "",
    tool: Text = None,
    caller: Text = None,
    waits_for: WaitsFor | None = None,
    limit: Annotated[int, Query(ge=0, le=1000)] = 100,
    offset: Annotated[int, Query(ge=0, le=_MAX_OFFSET)] = 0,
    fold: Annotated[Literal["plans"] | None, Query(description="Let one call stand for each plan")] = None,
) -> Inbox:
    """The calls that wait, oldest first: the caller's own, and those that they may decide.

    Each item has what an approver needs, even one who may call no tool: the `summary`, the `request` that started the
    run, `approved_by`, what is left of its `budgets`, `expires_at`, and a `note` if it is a repeat.
    """

    def read() -> Inbox:
        service.journal.list_lost_claims()
        folded = service.views.open_plans() if fold else ()
        which = Filter(q.strip(), caller, tool)
        records, total = service.journal.search.pending(approvers_view(viewer), which, waits_for, limit, offset, folded)
        return Inbox(pending=service.views.inbox(records, viewer), total=total)

    return await in_thread(read)


@router.get("/v1/calls", responses=errors(404))
async def list_calls(
    service: TheService,
    viewer: TheCaller,
    which: TheFilter,
    q: Annotated[str, Query(max_length=200, description="Words of the key or the tool's name")] = "",
    decided_by: Annotated[Text, Query(description="Instead, the calls that this person decided, in runs too")] = None,
    idempotency_key: Annotated[str | None, Query(pattern=IDEMPOTENCY_KEY, description="Instead, your own call")] = None,
    after: Text = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> CallList:
    """The calls that were made outside a run, newest first."""
    if idempotency_key is not None:
        own = await in_thread(service.journal.call, CallKey.given(idempotency_key, viewer.name, viewer.tenant))
        records = [own] if own and viewer.owns(own) else []
    else:
        last = await service.find_call(viewer, after) if after else None
        view = own_view(viewer) if decided_by is None else approvers_view(viewer)
        which = replace(which, text=q)
        records = await in_thread(service.journal.search.calls, view, which, decided_by, last, limit + 1)
    calls = await in_thread(service.views.calls, records[:limit])
    return CallList(calls=calls, next=records[limit - 1].ticket if len(records) > limit else None)


@router.get("/v1/calls/{key:path}", response_model=CallPage, responses=errors(404))
async def read_call(service: TheService, caller: TheCaller, key: str) -> Response:
    """Where a call stands, and who decided what. Once it has ended, its own caller gets its result here."""
    record = await service.find_call(caller, key)
    page = await in_thread(service.views.page, record, caller)
    body = page.model_dump(exclude_unset=True)  # A result may be anything, which only `json_response` can write.
    has_ended = record.state in ("done", "denied", "expired")
    result = await service.calls.repeat(record) if has_ended and caller.may_manage(record) else None
    result = result or await in_thread(_given_by, service, caller, record)
    if result:
        body |= {"error": tool_problem(result.error).body} if result.error else dump_output(result)
    elif record.state == "failed" and record.result and not record.run_id:
        detail = "It was tried, and failed without taking effect. It runs again only if it is sent again under its key."
        body["error"] = {"detail": detail, "type": record.result["error"]["type"]}
    return json_response(body)


@router.post("/v1/calls/{key:path}/approve", responses=_REFUSALS)
async def approve(
    service: TheService, caller: TheCaller, key: str, request: Request, body: Consent | None = None
) -> Decided:
    """Approve a waiting call. Once enough people have, it or its run resumes automatically."""
    record = await service.find_call(caller, key, to_decide=True)
    arguments = await _exact(request, "arguments") if body else None
    if not arguments and may_approve(caller, record) and record.pending.editable:
        await _require_room(service, record)
    return await _decide(service, caller, record, Approve(key, arguments, bool(body and body.standing)))


@router.post("/v1/calls/{key:path}/deny", responses=_REFUSALS)
async def deny(service: TheService, caller: TheCaller, key: str, body: Denial | None = None) -> Decided:
    """Refuse a call. Until it starts, this also takes back an approval."""
    record = await service.find_call(caller, key, to_decide=True)
    return await _decide(service, caller, record, Deny(key, body.reason if body else None))


@router.post("/v1/calls/{key:path}/settle", responses=_REFUSALS)
async def settle(service: TheService, caller: TheCaller, key: str, request: Request, body: Settlement) -> Decided:
    """Say what came of a call whose outcome is unknown.

    The answer is 409 `cannot_run` if the call is to run but its run has moved on. Settle it with `"run": false` then.
    """
    record = await service.find_call(caller, key, to_decide=True)
    outcome = Happened(await _exact(request, "output")) if body.happened else NotHappened(body.run)
    return await _decide(service, caller, record, Settle(key, outcome))


@router.post("/v1/calls/{key:path}/result", responses=_REFUSALS)
async def answer(service: TheService, caller: TheCaller, key: str, request: Request, body: Delivery) -> Decided:
    """Give the result of a call whose tool returned `Later`. Whoever may decide the call may give it.

    So may its own caller, unless it is an error that would free a budget.
    """
    record = await service.find_call(caller, key, to_answer=True)
    value = ToolError(body.error) if body.error else await _exact(request, "result")
    return await _decide(service, caller, record, GiveResult(key, value))


async def _require_room(service: Service, record: CallRecord) -> None:
    """Refuse to approve a call that its budget would then refuse for good, while it can still be lowered."""
    for charge, left in await in_thread(budgets_left, service.journal, record):
        if charge.amount > left:
            detail = f"It takes {charge.amount:f}, and only {left:f} {charge.label} is left. Lower it, or deny it."
            raise await conflict(service, record, detail)


def _given_by(service: Service, caller: Caller, record: CallRecord) -> ToolResult | None:
    """Give a call's result if this caller supplied it themselves, and so may read it whoever made the call."""
    last = record.verdicts[-1] if record.verdicts else None
    is_theirs = last and last.type in ("answered", "settled") and (last.by, last.round) == (caller.name, record.round)
    whole = service.journal.call(record.key) if is_theirs else None
    result = load_result(whole.result) if whole and whole.result else None
    return result if result and result.output is not None else None


async def _decide(service: Service, caller: Caller, record: CallRecord, reply: Answer) -> Decided:
    """Record an answer, and resume what waited for it. Raises `Problem` unless it stands."""
    (decision,) = await decide(service, caller, [(reply, record)])
    latest = await in_thread(service.journal.call, record.key)
    record = latest or record
    if decision.in_conflict:
        raise await conflict(service, record)
    (call,) = await in_thread(service.views.calls, [record])
    service.resume(record)
    return Decided.of(call, applied=decision.applied, resumes=await service.can_resume(record))


async def _exact(request: Request, field: str) -> Any:
    """Read a field of the body again, since the usual reader rounds an amount that has many digits."""
    return read_exactly(await request.body()).get(field)
