"""Chat: sending a message, in the service's own protocol or a front end's, and reading conversations."""

import asyncio
from contextlib import aclosing, suppress
from importlib import import_module
from typing import Annotated

from fastapi import APIRouter, Body, Header, Query, Request, Response

from toolrail.agent import load_state
from toolrail.journal.records import RunRecord
from toolrail.runtime.workers import in_thread
from toolrail.service import chats
from toolrail.service.errors import Problem, as_problem, json_response
from toolrail.service.frontends import vercel
from toolrail.service.frontends.threads import Thread
from toolrail.service.routes import sse
from toolrail.service.routes.common import IDEMPOTENCY_KEY, TheCaller, TheService
from toolrail.service.schemas.requests import Chat
from toolrail.service.schemas.responses import (
    ConversationLine,
    ConversationList,
    ConversationPage,
    RunSummary,
    errors,
)
from toolrail.service.service import Service
from toolrail.service.timeline import HALTS, Events, summary
from toolrail.spec import JsonObject

WAIT_SECONDS = 300
"""After this long a plain request is told that its run is still under way."""
_STREAMS = {200: sse.DOCUMENT} | errors(400, 404, 409)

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

    Unless it streams, a request is answered after five minutes with 202 and the status `running`. A conversation takes
    one message at a time, and a 409 names the run that must end first. Each attachment has `data` in base64, and may
    have a `media_type` and a `name`.
    """
    run, is_new = await chats.start(
        service, caller, body, idempotency_key and chats.run_id_for(idempotency_key, caller)
    )
    assert service.driver
    if is_new:
        events = service.driver.watch(run, caller)
    else:
        events = chats.noting_the_end(service, caller, run, chats.catch_up(service, caller, run, 0))
    events = _introduced(run, body, events)
    return sse.event_stream(events) if body.stream else await _answer(service, run, events)


@router.post("/v1/ag-ui", response_class=Response, responses=_STREAMS)
async def chat_in_ag_ui(
    service: TheService,
    caller: TheCaller,
    request: Request,
    body: Annotated[JsonObject, Body(description="A `RunAgentInput`")],
) -> Response:
    """Chat as AG-UI describes it. `threadId` is the conversation."""
    ag_ui = await in_thread(import_module, "toolrail.service.frontends.ag_ui")  # Its models are slow to build.
    given = ag_ui.read_input(await request.body())
    thread = Thread(service, caller, given.thread_id)
    return sse.WatchedStream(await ag_ui.respond(thread, given), thread.hang_up)


@router.post("/v1/vercel", response_class=Response, responses=_STREAMS)
async def chat_in_ui_messages(service: TheService, caller: TheCaller, body: vercel.UiChat) -> Response:
    """Chat as the AI SDK's `useChat` expects it."""
    thread = Thread(service, caller, body.id)
    events = await vercel.respond(thread, body.messages[-1])
    return sse.WatchedStream(events, thread.hang_up, vercel.HEADERS, vercel.LAST_LINE)


@router.get(
    "/v1/vercel/{conversation:path}/stream",
    response_class=Response,
    responses=_STREAMS | {204: {"description": "There is nothing to pick up"}},
)
async def resume_ui_messages(service: TheService, caller: TheCaller, conversation: str) -> Response:
    """Pick up a chat's latest run, as `resumeStream` asks. One that was stopped by a hang-up goes on."""
    service.require_agent()
    thread = Thread(service, caller, conversation)
    events = await vercel.pick_up(thread)
    if events is None:
        return Response(status_code=204)
    return sse.WatchedStream(events, thread.hang_up, vercel.HEADERS, vercel.LAST_LINE)


@router.get("/v1/conversations")
async def list_conversations(
    service: TheService,
    caller: TheCaller,
    offset: Annotated[int, Query(ge=0, le=10**9)] = 0,
    limit: Annotated[int, Query(ge=1, le=200)] = 50,
) -> ConversationList:
    """This caller's conversations, the one with the latest message first."""
    found = await in_thread(service.journal.conversations.recent, *caller.identity, limit=limit + 1, offset=offset)
    following = offset + limit if len(found) > limit else None
    lines = [ConversationLine.of(each, conversation=each.id) for each in found[:limit]]
    return ConversationList(conversations=lines, next=following)


@router.get("/v1/conversations/{conversation:path}", responses=errors(404))
async def read_conversation(service: TheService, caller: TheCaller, conversation: str) -> ConversationPage:
    """Each message of one of this caller's conversations, and what came of it."""
    found = await in_thread(service.journal.conversations.get, conversation, *caller.identity)
    if found is None:
        raise Problem(404, "not_found", "You have no conversation with this id.")
    runs = await in_thread(chats.exchanges_up_to, service, found.run_id)
    return ConversationPage.of(found, conversation=found.id, runs=runs)


async def _introduced(run: RunRecord, body: Chat, events: Events) -> Events:
    """Put the run's id first, and into any failure: a client that has it need never start the work twice."""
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
    state = await in_thread(load_state, service.journal, run.id)
    return json_response(await in_thread(summary, state, service.is_typed), 202)
