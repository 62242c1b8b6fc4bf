"""Taking back a run's writes."""

import asyncio
from collections.abc import Sequence
from functools import partial
from typing import Literal

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field

from toolrail.errors import UsageError
from toolrail.execution.undo import UndoReport, report_of
from toolrail.journal.records import RunRecord
from toolrail.runtime.workers import in_thread
from toolrail.service.auth.callers import Caller
from toolrail.service.errors import Problem, json_response
from toolrail.service.routes.common import TheCaller, TheService
from toolrail.service.schemas.shapes import errors
from toolrail.service.service import Service
from toolrail.spec import JsonObject

router = APIRouter(tags=["runs"], responses=errors(404))


class WriteLine(BaseModel):
    key: str
    name: str
    arguments: JsonObject
    can_undo: bool
    status: Literal["standing", "undone", "unknown"]


class UndoPage(BaseModel):
    is_complete: bool = Field(description="Whether every write is known to have been undone")
    summary: str
    may_undo: bool = Field(description="Whether the caller may decide every tool that would be undone")
    writes: list[WriteLine]
    pending: Sequence[str] = Field(description="The keys of undos that wait for a person")


@router.get("/v1/runs/{run_id}/undo", response_model=UndoPage)
async def read_writes(service: TheService, caller: TheCaller, run_id: str) -> Response:
    """A run's writes, and which of them can be undone or have been. It changes nothing."""
    return json_response(await _page(service, caller, await service.find_run(caller, run_id)))


@router.post("/v1/runs/{run_id}/undo", response_model=UndoPage, responses=errors(409))
async def undo_run(service: TheService, caller: TheCaller, run_id: str) -> Response:
    """End a run, and take back its writes, newest first. It undoes none twice, so it can be repeated."""
    run, agent = await service.find_run(caller, run_id), service.require_agent()
    if not (await _page(service, caller, run))["may_undo"]:
        raise Problem(403, "permission", "Only somebody who may decide a tool's calls can undo them.")
    owner = await service.callers.find(run.caller, run.tenant)
    if owner is None and run.caller is not None:
        raise Problem(409, "conflict", "This run's caller is not known here, so it cannot be undone as them.")

    async def undo() -> None:
        await agent.acancel(run.id)  # First, or a write of another tool could come after the rights were checked.
        if service.driver:
            service.driver.cancelled(run)
        if (await _page(service, caller, run))["may_undo"]:
            await agent.aundo(run.id, by=caller.name, deps=owner.dependencies if owner else None)

    try:
        await asyncio.shield(service.background.start(undo()))
    except UsageError as error:
        raise Problem(409, "conflict", str(error)) from error
    return json_response(await _page(service, caller, run))


async def _page(service: Service, caller: Caller, run: RunRecord) -> JsonObject:
    records = await in_thread(partial(service.journal.calls, run_id=run.id))
    report = await in_thread(partial(report_of, service.journal, records))
    writes, now = _lines(service, report), service.journal.now()
    waiting = (
        record for record in records if record.is_undo and (record.state == "waiting" or record.is_in_doubt(now))
    )
    due = (write["name"] for write in writes if write["can_undo"] and write["status"] != "undone")
    return {
        "is_complete": report.is_complete,
        "summary": str(report),
        "may_undo": bool(caller.admin or caller.approve) and all(map(caller.may_decide, due)),
        "writes": writes,
        "pending": [record.ticket for record in waiting],
    }


def _lines(service: Service, report: UndoReport) -> list[JsonObject]:
    by_status = {"unknown": report.unknown, "undone": report.undone, "standing": report.standing}
    names = {write.name for writes in by_status.values() for write in writes}
    undoable = {name for name in names if (tool := service.executor.settings.find_anywhere(name)) and tool.options.undo}
    return [
        {
            "key": write.key,
            "name": write.name,
            "arguments": write.arguments,
            "can_undo": write.name in undoable,
            "status": status,
        }
        for status, writes in by_status.items()
        for write in writes
    ]
