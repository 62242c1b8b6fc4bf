"""Stored runs: list, read, follow, cancel and resume."""

import asyncio
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response

from toolrail.agent.agent import Agent
from toolrail.agent.run import AT_A_LIMIT, RESUMABLE, Status
from toolrail.agent.session import RunSession
from toolrail.errors import UsageError
from toolrail.journal.records import RunRecord
from toolrail.runtime.backends import LOOP
from toolrail.runtime.workers import in_thread
from toolrail.service.errors import Problem, json_response
from toolrail.service.routes import sse
from toolrail.service.routes.common import Text, TheCaller, TheFilter, TheService
from toolrail.service.schemas.shapes import Limits, RunLine, RunList, RunPage, errors
from toolrail.service.schemas.views import own_view
from toolrail.service.service import Service
from toolrail.service.timeline import Events, summary
from toolrail.spec import JsonObject

router = APIRouter(tags=["runs"], responses=errors(404))


@router.get("/v1/runs", response_model=RunList)
async def list_runs(
    service: TheService,
    viewer: TheCaller,
    which: TheFilter,
    q: Annotated[str, Query(max_length=200, description="Words of the title or the id")] = "",
    status: Status | None = None,
    after: Text = None,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> Response:
    """The caller's runs, newest first; for an admin, everybody's."""
    last = await service.find_run(viewer, after) if after else None
    search = partial(service.journal.search.runs, own_view(viewer), replace(which, text=q), status, last, limit + 1)
    runs = await in_thread(search)
    following = runs[limit - 1].id if len(runs) > limit else None
    return json_response({"runs": [_line(run) for run in runs[:limit]], "next": following})


@router.get("/v1/runs/{run_id}", response_model=RunPage)
async def read_run(service: TheService, caller: TheCaller, run_id: str) -> Response:
    """A run as it stands, with all its events so far."""
    return await _page(service, await service.find_run(caller, run_id))


@router.get("/v1/runs/{run_id}/events", response_class=Response, responses={200: sse.DOCUMENT})
async def follow_run(service: TheService, caller: TheCaller, run_id: str, after: int = -1) -> Response:
    """A run's events after the step `after`, as they are recorded. It stays open through pauses until the run ends."""
    await service.find_run(caller, run_id)

    async def later_events() -> Events:
        async with aclosing(service.timeline(run_id).follow(service.background)) as events:
            async for event in events:
                if event["step"] > after:
                    yield event

    return sse.event_stream(later_events())


@router.post("/v1/runs/{run_id}/cancel", response_model=RunPage, responses=errors(409))
async def cancel_run(service: TheService, caller: TheCaller, run_id: str) -> Response:
    """End a run, whichever process has it. A call that is running finishes, and no other starts."""
    run = await service.find_run(caller, run_id)
    await asyncio.shield(service.background.start(service.require_agent().acancel(run.id)))
    if service.driver:
        service.driver.cancelled(run)
    return await _page(service, run)


@router.post("/v1/runs/{run_id}/resume", status_code=202, response_model=RunLine, responses=errors(400, 409))
async def resume_run(service: TheService, caller: TheCaller, run_id: str, body: Limits | None = None) -> Response:
    """Resume a run that failed or met a limit. It answers at once: follow the run's events."""
    run = await service.find_run(caller, run_id)
    agent = service.require_agent()
    limits = body.model_dump(exclude_none=True) if body else {}
    if limits and not caller.admin:
        raise Problem(403, "permission", "Only an admin may change a run's limits.")
    if run.status not in (*RESUMABLE, *AT_A_LIMIT):
        raise Problem(409, "conflict", f"This run has ended: its status is {run.status}.")
    if not await service.can_resume_run(run):
        raise Problem(409, "conflict", "This run's caller is not known here, so it cannot resume as them.")
    if limits or run.status in AT_A_LIMIT:
        run = await _extend(service, agent, run, limits)
    assert service.driver
    service.driver.wake(run)
    return json_response(_line(run), 202)


async def _extend(service: Service, agent: Agent[object], run: RunRecord, limits: dict[str, int]) -> RunRecord:
    owner = await service.callers.find(run.caller, run.tenant)
    try:
        session = await RunSession.open(agent.settings, run.id, LOOP, deps=owner.dependencies if owner else None)
        await session.extend(**limits)
    except UsageError as error:
        raise Problem(409, "conflict", str(error)) from error
    if session.state.status in AT_A_LIMIT:
        raise Problem(409, "conflict", f"This run has met its {session.state.status}. An admin may give it more.")
    return replace(run, status=session.state.status)


def _line(run: RunRecord) -> JsonObject:
    return {"run_id": run.id} | {name: getattr(run, name) for name in RunLine.model_fields if name != "run_id"}


async def _page(service: Service, run: RunRecord) -> Response:
    timeline = service.timeline(run.id)
    events = await timeline.read()
    records = await in_thread(partial(service.journal.calls, run_id=run.id))
    details = {"events": events, "calls": await in_thread(partial(service.views.calls, records))}
    return json_response(_line(run) | await in_thread(partial(summary, timeline.state, service.is_typed)) | details)
