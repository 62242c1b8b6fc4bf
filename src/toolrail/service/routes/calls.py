"""Recorded calls: those that wait, those made outside a run, and each one's page."""

from dataclasses import replace
from functools import partial
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response

from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallRecord
from toolrail.runtime.workers import in_thread
from toolrail.service.auth.callers import Caller
from toolrail.service.errors import Problem, json_response, tool_problem
from toolrail.service.routes.common import IDEMPOTENCY_KEY, Text, TheCaller, TheFilter, TheService
from toolrail.service.routes.execute import dump_output
from toolrail.service.schemas.shapes import CallList, CallPage, Inbox, errors
from toolrail.service.schemas.views import approvers_view, may_see, own_view
from toolrail.service.service import Service

_MAX_OFFSET = 2**31

router = APIRouter(tags=["calls"])


@router.get("/v1/pending", response_model=Inbox)
async def list_pending(
    service: TheService,
    caller: TheCaller,
    limit: Annotated[int, Query(ge=0, le=1000)] = 100,
    offset: Annotated[int, Query(ge=0, le=_MAX_OFFSET)] = 0,
    fold: Annotated[Literal["plans"] | None, Query(description="Let one call stand for each plan")] = None,
) -> Response:
    """The calls that wait, oldest first: the caller's own, and those that they may decide."""

    def read() -> Response:
        service.journal.list_lost_claims()
        folded = service.views.open_plans() if fold else ()
        records, total = service.journal.search.pending(approvers_view(caller), limit, offset, folded)
        return json_response({"pending": service.views.inbox(records, caller), "total": total})

    return await in_thread(read)


@router.get("/v1/calls", response_model=CallList, responses=errors(404))
async def list_calls(
    service: TheService,
    viewer: TheCaller,
    which: TheFilter,
    q: Annotated[str, Query(max_length=200, description="Words of the key or the tool's name")] = "",
    decided_by: Annotated[Text, Query(description="Instead, the calls that this person decided, in runs too")] = None,
    idempotency_key: Annotated[str | None, Query(pattern=IDEMPOTENCY_KEY, description="Instead, your own call")] = None,
    after: Text = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> Response:
    """The calls that were made outside a run, newest first."""
    if idempotency_key is not None:
        own = await in_thread(partial(service.journal.call, CallKey.given(idempotency_key, viewer.name, viewer.tenant)))
        records = [own] if own and viewer.owns(own) else []
    else:
        last = await find_call(service, viewer, after) if after else None
        view = own_view(viewer) if decided_by is None else approvers_view(viewer)
        search = partial(service.journal.search.calls, view, replace(which, text=q), decided_by, last, limit + 1)
        records = await in_thread(search)
    calls = await in_thread(partial(service.views.calls, records[:limit]))
    return json_response({"calls": calls, "next": records[limit - 1].ticket if len(records) > limit else None})


@router.get("/v1/calls/{key:path}", response_model=CallPage, responses=errors(404))
async def read_call(service: TheService, caller: TheCaller, key: str) -> Response:
    """Where a call stands, and who decided what. Once it has ended, its own caller gets its result here."""
    record = await find_call(service, caller, key)
    body = await in_thread(partial(service.views.page, record, caller))
    has_ended = record.state in ("done", "denied", "expired")
    if has_ended and caller.may_manage(record) and (result := await service.calls.repeat(record)):
        body |= {"error": tool_problem(result.error).body} if result.error else dump_output(result)
    elif record.state == "failed" and record.result and not record.run_id:
        detail = "It was tried, and failed without taking effect. It runs again only if it is sent again under its key."
        body["error"] = {"detail": detail, "type": record.result["error"]["type"]}
    return json_response(body)


async def find_call(
    service: Service, caller: Caller, key: str, *, to_decide: bool = False, to_answer: bool = False
) -> CallRecord:
    """Read the record behind a key. One that the caller may not see looks the same as none."""
    own_key = CallKey.of_ticket(key)
    found = await in_thread(partial(service.journal.calls_by_key, {key, own_key}))
    # A result is sent to the tool's own key, which may look like that of another call's later request.
    if record := (found.get(key) if to_answer else None) or found.get(own_key):
        if (to_decide or to_answer) and caller.may_decide_call(record):
            return record
        if may_see(caller, record, service.journal.now()):
            if to_decide:
                raise Problem(403, "permission", f"You may not decide on calls of {record.name}.")
            return record
    raise Problem(404, "not_found", "There is no call with this key.")
