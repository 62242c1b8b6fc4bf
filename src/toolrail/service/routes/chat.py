"""Starting a run."""

import asyncio
from contextlib import aclosing, suppress
from functools import partial
from typing import Annotated

from fastapi import APIRouter, Header, Response

from toolrail.agent.state.storage import load_state
from toolrail.journal.records import RunRecord
from toolrail.runtime.workers import in_thread
from toolrail.service import chats
from toolrail.service.chats import Chat, run_id_for
from toolrail.service.errors import Problem, as_problem, json_response
from toolrail.service.routes import sse
from toolrail.service.routes.common import IDEMPOTENCY_KEY, TheCaller, TheService
from toolrail.service.schemas.shapes import RunSummary, errors
from toolrail.service.service import Service
from toolrail.service.timeline import HALTS, Events, summary

WAIT_SECONDS = 300
"""After this long a plain request is told that its run is still under way."""

router = APIRouter(tags=["runs"])


@router.post(
    "/v1/chat",
    response_model=RunSummary,
    responses={
        200: sse.DOCUMENT,
        202: {"model": RunSummary, "description": "It is paused, or still running"},
    }
    | errors(400, 404, 409, 502),
)
async def chat(
    service: TheService,
    caller: TheCaller,
    body: Chat,
    idempotency_key: Annotated[str | None, Header(pattern=IDEMPOTENCY_KEY)] = None,
) -> Response:
    """Give the agent a message. The run continues if the client hangs up.

    A request that repeats an `Idempotency-Key` starts nothing, and is answered with the first one's run.
    """
    run, is_new = await chats.start(service, caller, body, idempotency_key and run_id_for(idempotency_key, caller))
    assert service.driver
    events = service.driver.watch(run, caller) if is_new else chats.catch_up(service, caller, run, 0)
    events = _introduced(run, body, events)
    return sse.event_stream(events) if body.stream else await _answer(service, run, events)


async def _introduced(run: RunRecord, body: Chat, events: Events) -> Events:
    """The run's id comes first, and with any failure: a client that has it need never start the work twice."""
    attachments = [{"name": upload.name, "media_type": upload.media_type} for upload in body.attachments]
    yield {"type": "run_started", "run_id": run.id, "message": body.message, "attachments": attachments, "step": 0}
    try:
        async with aclosing(events):
            async for event in events:
                if event["type"] in HALTS and event["status"] == "failed":
                    raise Problem(502, "provider", f"The run failed: {event['detail']}.")
                yield event
    except Exception as error:
        problem = as_problem(error)
        problem.body["run_id"] = run.id
        raise problem from None


async def _answer(service: Service, run: RunRecord, events: Events) -> Response:
    with suppress(TimeoutError):
        async with asyncio.timeout(WAIT_SECONDS), aclosing(events):
            async for event in events:
                if event["type"] in HALTS:
                    body = {name: event[name] for name in RunSummary.model_fields}
                    return json_response(body, 202 if event["status"] == "paused" else 200)
    state = await in_thread(partial(load_state, service.journal, run.id))
    return json_response(await in_thread(partial(summary, state, service.is_typed)), 202)
