"""The record of who asked, decided and ran what."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import islice
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from toolrail.journal import export
from toolrail.journal.audit import TYPES
from toolrail.journal.records import AuditEvent
from toolrail.journal.search import View
from toolrail.service.auth.callers import Caller, approvers_view
from toolrail.service.errors import Problem, json_response
from toolrail.service.routes.common import Text, TheCaller, TheFilter, TheService
from toolrail.service.schemas.responses import Audit
from toolrail.service.service import Service

_PAGE = 1000
_MEDIA_TYPES = {"jsonl": "application/x-ndjson", "csv": "text/csv"}

router = APIRouter(tags=["calls"])


@router.get("/v1/audit", response_model=Audit, responses={200: {"content": {t: {} for t in _MEDIA_TYPES.values()}}})
def read_audit(
    service: TheService,
    viewer: TheCaller,
    which: TheFilter,
    by: Annotated[Text, Query(description="Who decided or acted")] = None,
    type: Text = None,
    key: Annotated[Text, Query(description="A call's `call_key`")] = None,
    run_id: Text = None,
    order: Literal["oldest", "newest"] = "oldest",
    after: Annotated[int | None, Query(ge=0, lt=2**63)] = None,
    limit: Annotated[int, Query(ge=1, le=_PAGE)] = 100,
    format: Annotated[export.Format | None, Query(description="Download every event that matches")] = None,
) -> Response:
    """Events: all for an admin; else those of the caller's own calls, and of the calls that they could decide."""
    if type is not None and type not in TYPES:  # An empty list would say that no such thing ever happened.
        raise Problem(422, "validation", f"There are no events of this type. The types are: {', '.join(TYPES)}.")
    view = audit_view(service, viewer)
    which = replace(which, by=by)

    def read(after: int | None, limit: int) -> list[AuditEvent]:
        equal = {"type": type, "key": key, "run_id": run_id}
        return service.journal.search.events(view, which, after, limit, newest_first=order == "newest", **equal)

    if format:
        chunks = _chunks(_all(read(after, _PAGE), read), format)
        headers = {"Content-Disposition": f'attachment; filename="audit.{format}"'}
        return StreamingResponse(chunks, 200, headers, _MEDIA_TYPES[format])
    events = read(after, limit + 1)
    following = events[limit - 1].id if len(events) > limit else None
    return json_response({"events": list(map(export.dump_event, events[:limit])), "next": following})


def audit_view(service: Service, viewer: Caller) -> View:
    """Give the events that a caller may read. Others' calls that nobody was asked about are only an admin's to see."""
    view = approvers_view(viewer)
    if viewer.approve is True and not viewer.admin:
        return replace(view, caller=viewer.name, or_tools=service.executor.settings.all_names())
    return view


def _all(page: list[AuditEvent], read: Callable[[int, int], list[AuditEvent]]) -> Iterator[AuditEvent]:
    """The first page is read before the status is sent, so a journal that is away gives a 503 and no empty file."""
    while page:
        yield from page
        page = read(page[-1].id, _PAGE)


def _chunks(events: Iterator[AuditEvent], format: export.Format) -> Iterator[str]:
    """Write the file a page of lines at a time, since each chunk costs a trip to a thread."""
    if format == "csv":
        yield "\N{BYTE ORDER MARK}"  # Without it, Excel takes the file for one in a legacy encoding.
    lines = export.lines(events, format)
    for first in lines:
        yield first + "".join(islice(lines, _PAGE))
