"""Starting a run."""

import asyncio
import json
from base64 import b64decode
from contextlib import aclosing, suppress
from functools import partial
from hashlib import sha256
from typing import Annotated, Self

from fastapi import APIRouter, Header, Response
from pydantic import AfterValidator, Field, model_validator

from toolrail.agent.storage import load_state
from toolrail.checks import require, require_name
from toolrail.errors import ConversationBusyError, UsageError
from toolrail.journal.records import RunRecord
from toolrail.media import File, Image
from toolrail.runtime.workers import in_thread
from toolrail.service.callers import Caller
from toolrail.service.problems import Problem, as_problem, json_response
from toolrail.service.routes import sse
from toolrail.service.routes.common import IDEMPOTENCY_KEY, TheCaller, TheService
from toolrail.service.routes.runs import find_run
from toolrail.service.service import Service
from toolrail.service.shapes import Given, RunSummary, errors
from toolrail.service.timeline import HALTS, Events, halt_event, summary

WAIT_SECONDS = 300
"""After this long a plain request is told that its run is still under way."""

router = APIRouter(tags=["runs"])


def _base64(text: str) -> str:
    b64decode("".join(text.split()), validate=True)
    return text


def _printable(text: str) -> str:
    require_name("conversation", text)
    return text


class Upload(Given):
    media_type: Annotated[str, Field(pattern=r"^[\w.+-]+/[\w.+-]+$", max_length=200)]
    data: Annotated[str, Field(min_length=1, description="Base64"), AfterValidator(_base64)]
    name: Annotated[str, Field(max_length=255)] | None = None

    def as_file(self) -> File:
        kind = Image if self.media_type.startswith("image/") else File
        return kind(b64decode(self.data), self.media_type, self.name)


class Chat(Given):
    message: Annotated[str, Field(min_length=1)]
    attachments: list[Upload] = Field([], max_length=100)
    system_prompt: Annotated[str, Field(min_length=0)] | None = Field(None, description="Added to the agent's")
    conversation: Annotated[str, AfterValidator(_printable)] | None = Field(
        None, description="Continue your conversation of this id, or begin it"
    )
    previous_run_id: str | None = Field(None, description="Continue from the end of this run")
    stream: bool = Field(False, description="Answer with server-sent events")

    @model_validator(mode="after")
    def _continues_one(self) -> Self:
        require(None in (self.conversation, self.previous_run_id), "Give conversation or previous_run_id, not both")
        return self

    @property
    def prompt(self) -> str | list[str | File]:
        return [self.message, *(upload.as_file() for upload in self.attachments)] if self.attachments else self.message


@router.post(
    "/v1/chat",
    response_model=RunSummary,
    responses={200: sse.DOCUMENT, 202: {"model": RunSummary, "description": "It waits for a person, or goes on"}}
    | errors(400, 404, 409, 502),
)
async def chat(
    service: TheService,
    caller: TheCaller,
    body: Chat,
    idempotency_key: Annotated[str | None, Header(pattern=IDEMPOTENCY_KEY)] = None,
) -> Response:
    """Give the agent a message. The run goes on if the client hangs up.

    A request that repeats an `Idempotency-Key` starts nothing, and is answered with the first one's run.
    """
    run_id = idempotency_key and _run_id_for(idempotency_key, caller)
    try:
        run = await _create(service, caller, body, run_id)
    except (UsageError, Problem):
        if not (run_id and (first := await in_thread(partial(service.journal.run, run_id)))):
            raise
        run, events = first, await _events_of_repeat(service, run_id, body)
    else:
        assert service.driver
        events = service.driver.watch(run, caller)
    events = _introduced(run, body, events)
    return sse.event_stream(events) if body.stream else await _answer(service, run, events)


def _run_id_for(key: str, caller: Caller) -> str:
    return f"run_{sha256(json.dumps([*caller.identity, key]).encode()).hexdigest()[:32]}"


async def _events_of_repeat(service: Service, run_id: str, body: Chat) -> Events:
    start = (await in_thread(partial(load_state, service.journal, run_id))).start
    if (start.text, start.conversation) != (body.message, body.conversation):
        raise Problem(409, "conflict", "This Idempotency-Key was used for another message.", run_id=run_id)
    timeline = service.timeline(run_id)

    async def until_it_rests() -> Events:
        """Pauses and failures that the run has since left behind are no news."""
        async with aclosing(timeline.follow(service.background)) as events:
            async for event in events:
                if event["step"] and event["type"] not in HALTS:
                    yield event
                if event["type"] in HALTS and event["status"] == timeline.state.status:
                    yield halt_event(timeline.state, service.is_typed)
                    return

    return until_it_rests()


async def _create(service: Service, caller: Caller, body: Chat, run_id: str | None) -> RunRecord:
    agent = service.require_agent()
    service.require_room(len(service.background))
    if body.previous_run_id is not None:
        await find_run(service, caller, body.previous_run_id)
    if service.workers and not await service.workers.is_up():
        raise Problem(503, "unavailable", "Temporal is unavailable, so no run was started.")
    try:
        run = await agent.acreate(
            body.prompt,
            system_prompt=body.system_prompt,
            conversation=body.conversation,
            previous_run_id=body.previous_run_id,
            run_id=run_id,
            caller=caller.name,
            tenant=caller.tenant,
            deps=caller.dependencies,
            allowed_tools=caller.tools and [name for name in caller.tools if name in agent.executor.registry],
        )
    except ConversationBusyError as error:
        raise Problem(409, "conflict", str(error), run_id=error.run_id) from None
    # Not read back: were the journal to go away now, a stored run would be left with nobody to wake it.
    return RunRecord(run.id, run.status, run.caller, root=None, title="", created=0, updated=0, tenant=caller.tenant)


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
    return json_response(summary(state, service.is_typed), 202)
