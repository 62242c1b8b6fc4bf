"""Stored runs: list, read, follow, cancel and resume."""

import asyncio
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Query, Response

from toolrail.agent.run import RESUMABLE, Status
from toolrail.journal.records import RunRecord
from toolrail.runtime.workers import in_thread
from toolrail.service.callers import Caller
from toolrail.service.problems import Problem, json_response
from toolrail.service.routes import sse
from toolrail.service.routes.common import Text, TheCaller, TheFilter, TheService
from toolrail.service.service import Service
from toolrail.service.shapes import RunLine, RunList, RunPage, errors
from toolrail.service.timeline import Events, summary
from toolrail.service.views import own_view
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
    last = await find_run(service, viewer, after) if after else None
    search = partial(service.journal.search.runs, own_view(viewer), replace(which, text=q), status, last, limit + 1)
    runs = await in_thread(search)
    following = runs[limit - 1].id if len(runs) > limit else None
    return json_response({"runs": [_line(run) for run in runs[:limit]], "next": following})


@router.get("/v1/runs/{run_id}", response_model=RunPage)
async def read_run(service: TheService, caller: TheCaller, run_id: str) -> Response:
    """A run as it stands, with all its events so far."""
    return await _page(service, await find_run(service, caller, run_id))


@router.get("/v1/runs/{run_id}/events", response_class=Response, responses={200: sse.DOCUMENT})
async def follow_run(service: TheService, caller: TheCaller, run_id: str, after: int = -1) -> Response:
    """A run's events after the step `after`, as they are recorded. It goes on through pauses until the run ends."""
    await find_run(service, caller, run_id)

    async def later_events() -> Events:
        async with aclosing(service.timeline(run_id).follow(service.background)) as events:
            async for event in events:
                if event["step"] > after:
                    yield event

    return sse.event_stream(later_events())


@router.post("/v1/runs/{run_id}/cancel", response_model=RunPage, responses=errors(409))
async def cancel_run(service: TheService, caller: TheCaller, run_id: str) -> Response:
    """End a run, whichever process has it. A call that is running finishes, and no other starts."""
    run = await find_run(service, caller, run_id)
    await asyncio.shield(service.background.start(service.require_agent().acancel(run.id)))
    if service.driver:
        service.driver.cancelled(run)
    return await _page(service, run)


@router.post("/v1/runs/{run_id}/resume", status_code=202, response_model=RunLine, responses=errors(409))
async def resume_run(service: TheService, caller: TheCaller, run_id: str) -> Response:
    """Resume a run whose provider failed, or whose process died. It answers at once: follow the run's events."""
    run = await find_run(service, caller, run_id)
    service.require_agent()
    if run.status not in RESUMABLE:
        raise Problem(409, "conflict", f"This run has ended: its status is {run.status}.")
    if not await service.can_resume_run(run):
        raise Problem(409, "conflict", "This run's caller is not known here, so it cannot resume as them.")
    assert service.driver
    service.driver.wake(run)
    return json_response(_line(run), 202)


async def find_run(service: Service, caller: Caller, run_id: str) -> RunRecord:
    """Another caller's run looks the same as none."""
    run = await in_thread(partial(service.journal.run, run_id))
    if run and not run.root and caller.may_manage(run):
        return run
    raise Problem(404, "not_found", "There is no run with this id.")


def _line(run: RunRecord) -> JsonObject:
    return {"run_id": run.id} | {name: getattr(run, name) for name in RunLine.model_fields if name != "run_id"}


async def _page(service: Service, run: RunRecord) -> Response:
    timeline = service.timeline(run.id)
    events = await timeline.read()
    records = await in_thread(partial(service.journal.calls, run_id=run.id))
    details = {"events": events, "calls": await in_thread(partial(service.views.calls, records))}
    return json_response(_line(run) | summary(timeline.state, service.is_typed) | details)
