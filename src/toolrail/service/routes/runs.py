"""Stored runs: list, read, follow, cancel, resume and undo."""

import asyncio
from contextlib import aclosing
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Query, Response

from toolrail.agent import AT_A_LIMIT, RESUMABLE, Agent, RunSession, Status
from toolrail.errors import UsageError
from toolrail.execution import report_of
from toolrail.journal.records import RunRecord
from toolrail.runtime.backends import LOOP
from toolrail.runtime.workers import in_thread
from toolrail.service import chats
from toolrail.service.auth.callers import Caller, own_view
from toolrail.service.errors import Problem, json_response
from toolrail.service.routes import sse
from toolrail.service.routes.common import Text, TheCaller, TheFilter, TheService
from toolrail.service.schemas.requests import Limits
from toolrail.service.schemas.responses import Order, RunLine, RunList, RunPage, UndoPage, WriteLine, errors
from toolrail.service.service import Service
from toolrail.service.timeline import Events, summary

router = APIRouter(tags=["runs"], responses=errors(404))


@router.get("/v1/runs")
async def list_runs(
    service: TheService,
    viewer: TheCaller,
    which: TheFilter,
    q: Annotated[str, Query(max_length=200, description="Words of the title or the id")] = "",
    status: Status | None = None,
    after: Text = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> RunList:
    """The caller's runs, newest first; for an admin, everybody's.

    A run's title is the first 120 characters of its message.
    """
    last = await service.find_run(viewer, after) if after else None
    which = replace(which, text=q)
    runs = await in_thread(service.journal.search.runs, own_view(viewer), which, status, last, limit + 1)
    following = runs[limit - 1].id if len(runs) > limit else None
    return RunList(runs=list(map(_line, runs[:limit])), next=following)


@router.get("/v1/runs/{run_id}", response_model=RunPage)
async def read_run(service: TheService, caller: TheCaller, run_id: str) -> Response:
    """A run as it stands, with all its events so far."""
    run = await service.find_run(caller, run_id)
    page = await _page(service, run)
    await chats.note_reading(service, caller, run)
    return page


@router.get("/v1/runs/{run_id}/events", response_class=Response, responses={200: sse.DOCUMENT})
async def follow_run(service: TheService, caller: TheCaller, run_id: str, after: int = -1) -> Response:
    """A run's events after the step `after`, as they are recorded. It stays open through pauses until the run ends.

    They come from the journal, so they have whole turns of text and no progress.
    """
    run = await service.find_run(caller, run_id)

    async def later_events() -> Events:
        async with aclosing(service.timeline(run_id).follow(service.background)) as events:
            async for event in events:
                if event["step"] > after:
                    yield event

    return sse.event_stream(chats.noting_the_end(service, caller, run, later_events()))


@router.post("/v1/runs/{run_id}/cancel", response_model=RunPage, responses=errors(409))
async def cancel_run(service: TheService, caller: TheCaller, run_id: str) -> Response:
    """End a run, whichever process has it. A call that is running finishes, and no other starts.

    It is harmless on a run that has ended.
    """
    run = await service.find_run(caller, run_id)
    await asyncio.shield(service.background.start(_cancel(service, run, caller)))
    return await _page(service, run)


@router.post("/v1/runs/{run_id}/resume", status_code=202, responses=errors(400, 409))
async def resume_run(service: TheService, caller: TheCaller, run_id: str, body: Limits | None = None) -> RunLine:
    """Resume a run that failed or met a limit. It answers at once: follow the run's events.

    Only an admin may give it new limits.
    """
    run = await service.find_run(caller, run_id)
    agent = service.require_agent()
    limits = body.model_dump(exclude_none=True) if body else {}
    if limits and not caller.admin:
        raise Problem(403, "permission", "Only an admin may change a run's limits.")
    if run.status not in (*RESUMABLE, *AT_A_LIMIT):
        raise Problem(409, "conflict", f"This run has ended: its status is {run.status}.")
    if not await service.can_resume_run(run):
        raise Problem(409, "conflict", "This run's caller is not known here, so it cannot resume as them.")
    run = await _reopen(service, agent, run, limits, caller)
    assert service.driver
    service.driver.wake(run)
    return _line(run)


async def _cancel(service: Service, run: RunRecord, caller: Caller) -> None:
    await service.require_agent().acancel(run.id, by=caller.name)
    assert service.driver
    service.driver.cancelled(run)


async def _reopen(
    service: Service, agent: Agent[object], run: RunRecord, limits: dict[str, int], caller: Caller
) -> RunRecord:
    """Store that the run is under way again before answering, so that a reload says so and a restart takes it up."""
    deps = await service.deps_of(run.caller, run.tenant)
    try:
        session = await RunSession.open(agent.settings, run.id, LOOP, deps=deps)
        await session.extend(**limits)
        await session.reopen(caller.name)
    except UsageError as error:
        raise Problem(409, "conflict", str(error)) from error
    if session.state.status in AT_A_LIMIT:
        raise Problem(409, "conflict", f"This run has met its {session.state.status}. An admin may give it more.")
    return replace(run, status=session.state.status)


def _line(run: RunRecord) -> RunLine:
    return RunLine.of(run, run_id=run.id)


async def _page(service: Service, run: RunRecord) -> Response:
    timeline = service.timeline(run.id)
    events = await timeline.read()
    records = await in_thread(service.journal.calls, run_id=run.id)
    calls = await in_thread(service.views.calls, records)
    body = _line(run).model_dump() | await in_thread(summary, timeline.state, service.is_typed)
    body |= {"conversation": timeline.state.start.conversation, "previous_run_id": timeline.state.start.previous}
    orders = await in_thread(service.journal.search.orders, run.id)
    body["orders"] = [Order.of(event).model_dump() for event in orders]
    # A result among the events may be anything, which only `json_response` can write.
    return json_response(body | {"events": events, "calls": [call.model_dump() for call in calls]})


@router.get("/v1/runs/{run_id}/undo")
async def read_writes(service: TheService, caller: TheCaller, run_id: str) -> UndoPage:
    """A run's writes, and which of them can be undone or have been. It changes nothing."""
    return await _undo_page(service, caller, await service.find_run(caller, run_id))


@router.post("/v1/runs/{run_id}/undo", responses=errors(409))
async def undo_run(service: TheService, caller: TheCaller, run_id: str) -> UndoPage:
    """End a run, and take back its writes, newest first. It undoes none twice, so it can be repeated.

    It takes an admin, or the run's own caller if they may decide the tools whose writes would be undone.
    """
    run, agent = await service.find_run(caller, run_id), service.require_agent()
    if not (await _undo_page(service, caller, run)).may_undo:
        raise Problem(403, "permission", "Only somebody who may decide a tool's calls can undo them.")
    owner = await service.callers.find(run.caller, run.tenant)
    if owner is None and run.caller is not None:
        raise Problem(409, "conflict", "This run's caller is not known here, so it cannot be undone as them.")

    async def undo() -> None:
        # It is cancelled first, or a write of another tool could come after the rights were checked.
        await _cancel(service, run, caller)
        if (await _undo_page(service, caller, run)).may_undo:
            await agent.aundo(run.id, by=caller.name, deps=owner.dependencies if owner else None)

    try:
        await asyncio.shield(service.background.start(undo()))
    except UsageError as error:
        raise Problem(409, "conflict", str(error)) from error
    return await _undo_page(service, caller, run)


async def _undo_page(service: Service, caller: Caller, run: RunRecord) -> UndoPage:
    records = await in_thread(service.journal.calls, run_id=run.id)
    report = await in_thread(report_of, service.journal, records)
    by_status = {"unknown": report.unknown, "undone": report.undone, "standing": report.standing}
    is_erased = any(record.subject.is_erased for record in records)
    writes = [
        WriteLine.of(write, status=status, can_undo=service.views.can_undo(write.name) and not is_erased)
        for status, group in by_status.items()
        for write in group
    ]
    due = [write.name for write in writes if write.can_undo and write.status != "undone"]
    undos, now = [record for record in records if record.is_undo], service.journal.now()
    held = await in_thread(service.views.holding_switches, undos)
    switch = next(filter(None, held.values()), None)
    why_held = f" {switch.by} has switched off the undo. Order it again once it is on." if switch else ""
    return UndoPage(
        is_complete=report.is_complete,
        summary=f"{report}{why_held}",
        may_undo=bool(caller.admin or caller.approve) and all(map(caller.may_decide, due)),
        writes=writes,
        pending=[undo.ticket for undo in undos if undo.state == "waiting" or undo.is_in_doubt(now)],
    )
