"""Starting a run."""

import asyncio
from contextlib import aclosing, suppress
from functools import partial

from fastapi import APIRouter, Response

from toolrail.agent.state import State
from toolrail.agent.storage import load_state
from toolrail.errors import ProviderError
from toolrail.journal.records import RunRecord
from toolrail.runtime.workers import in_thread
from toolrail.service.keys import ApiKey
from toolrail.service.problems import Problem, as_problem, json_response
from toolrail.service.routes import sse
from toolrail.service.routes.common import Caller, TheService
from toolrail.service.routes.runs import find_run
from toolrail.service.service import Service
from toolrail.service.shapes import Chat, RunSummary, errors
from toolrail.service.timeline import HALTS, Events, summary

WAIT_SECONDS = 300
"""After this long a plain request is told that its run is still under way."""

router = APIRouter(tags=["runs"])


@router.post(
    "/v1/chat",
    response_model=RunSummary,
    responses={200: sse.DOCUMENT, 202: {"model": RunSummary, "description": "It waits for a person, or goes on"}}
    | errors(400, 404, 409, 502),
)
async def chat(service: TheService, caller: Caller, body: Chat) -> Response:
    """Give the agent a message. The run goes on if the client hangs up."""
    run = await _create(service, caller, body)
    assert service.driver
    events = _introduced(run, body.message, service.driver.watch(run))
    return sse.event_stream(events) if body.stream else await _answer(service, run, events)


async def _create(service: Service, caller: ApiKey, body: Chat) -> RunRecord:
    agent = service.require_agent()
    service.require_room(len(service.background))
    history, system_prompt = None, body.system_prompt
    if body.previous_run_id is not None:
        previous = await _previous(service, caller, body.previous_run_id)
        history = previous.to_run().messages
        if system_prompt is None:
            system_prompt = (
                (previous.start.system_prompt or "").removeprefix(agent.settings.system_prompt or "").strip()
            )
    if service.workers and not await service.workers.is_up():
        raise Problem(503, "unavailable", "Temporal is unavailable, so no run was started.")
    run = await agent.acreate(
        body.message,
        system_prompt=system_prompt,
        history=history,
        caller=caller.name,
        deps=caller.deps,
        allowed_tools=caller.tools,
    )
    # Not read back: were the journal to go away now, a stored run would be left with nobody to wake it.
    return RunRecord(run.id, run.status, run.caller, root=None, title="", created=0, updated=0)


async def _previous(service: Service, caller: ApiKey, run_id: str) -> State:
    await find_run(service, caller, run_id)
    state = await in_thread(partial(load_state, service.journal, run_id))
    if state.status in ("running", "paused"):  # Its calls may yet run, and the new run would never hear of them.
        raise Problem(409, "conflict", f"The previous run is {state.status}. Let it end, or cancel it.", run_id=run_id)
    return state


async def _introduced(run: RunRecord, message: str, events: Events) -> Events:
    """The run's id comes first, and with any failure: a client that has it need never start the work twice."""
    yield {"type": "run_started", "run_id": run.id, "message": message, "step": 0}
    try:
        async with aclosing(events):
            async for event in events:
                if event["type"] in HALTS and event["status"] == "failed":
                    raise ProviderError(f"The model's provider failed in {run.id}.")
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
