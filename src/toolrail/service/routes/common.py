"""What every route takes from its request, and what every route refuses."""

from datetime import UTC, datetime
from typing import Annotated

from fastapi import Depends, Query, Request
from jiter import from_json

from toolrail.journal.search import Filter
from toolrail.service.auth.callers import Caller
from toolrail.service.errors import Problem
from toolrail.service.gate import CALLER
from toolrail.service.service import Service
from toolrail.utils.checks import nearest

IDEMPOTENCY_KEY = r"^[ -}]{1,255}$"
"""Printable ASCII without `~`, which sets off the round in a pending call's key."""

Text = Annotated[str | None, Query(max_length=600)]
Moment = Annotated[datetime | None, Query(description="ISO 8601, in UTC unless it says otherwise; or epoch seconds")]


async def _service(request: Request) -> Service:
    return request.app.state.service  # type: ignore[no-any-return]


async def _caller(request: Request) -> Caller:
    return request.scope[CALLER]  # type: ignore[no-any-return]


async def _filter(caller: Text = None, tool: Text = None, since: Moment = None, until: Moment = None) -> Filter:
    return Filter(None, caller, tool, _seconds(since), _seconds(until))


TheService = Annotated[Service, Depends(_service)]
TheCaller = Annotated[Caller, Depends(_caller)]
TheFilter = Annotated[Filter, Depends(_filter)]


async def refuse_unknown_fields(request: Request) -> None:
    """Refuse what the route's part of the OpenAPI document does not name. Ignored, it could turn a no into a yes."""
    operation = request.app.openapi()["paths"][request.scope["route"].path_format][request.method.lower()]
    known = [each["name"] for each in operation.get("parameters", ()) if each["in"] == "query"]
    for name in request.query_params:
        if name not in known:
            hint = nearest(name[:100], known) if known else ""
            raise Problem(422, "validation", f"This route has no parameter {name[:100]!r}. {hint}".strip())
        if len(request.query_params.getlist(name)) > 1:
            raise Problem(422, "validation", f"The parameter {name} can be given only once.")
    body = (await request.body()).decode("utf-8-sig", "replace").strip()
    if "requestBody" not in operation and body not in ("", "{}"):
        raise Problem(422, "validation", "This route takes no body.")
    try:
        from_json(body.encode() or b"{}", allow_inf_nan=False, catch_duplicate_keys=True)
    except ValueError as error:
        raise Problem(422, "validation", f"The body is not valid JSON: {error}"[:300]) from None


def _seconds(moment: datetime | None) -> float | None:
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() if moment else None
