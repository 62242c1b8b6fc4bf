"""Starting a run for a message, and following it.

A client that has lost an answer sends its message again, perhaps to another replica, and that must not start a second
run. Looking for the first would be a race. So the run's id is derived from the request's key, the journal refuses a
second run of that id, and the loser then follows the run that exists.
"""

import json
from base64 import b64decode
from contextlib import aclosing
from hashlib import sha256

from toolrail.agent import Driver, RunOptions, RunSession, Start, load_chain, load_state, note_collection
from toolrail.errors import ConversationBusyError, NotFoundError, UsageError
from toolrail.formats.attachments import files_in
from toolrail.journal.records import RunRecord
from toolrail.runtime.backends import LOOP
from toolrail.runtime.workers import in_thread
from toolrail.service.auth.callers import Caller
from toolrail.service.errors import Problem
from toolrail.service.schemas.requests import Chat, Upload
from toolrail.service.schemas.responses import Exchange
from toolrail.service.service import Service
from toolrail.service.timeline import HALTS, Events, halt_event, summary


def run_id_for(key: str, caller: Caller) -> str:
    """Name the run of a request that must start only one, however often it is sent."""
    return f"run_{sha256(json.dumps([*caller.identity, key]).encode()).hexdigest()[:32]}"


async def start(service: Service, caller: Caller, body: Chat, run_id: str | None) -> tuple[RunRecord, bool]:
    """Store a run, unless `run_id` names one for the same message. Tell whether it is new."""
    try:
        return await _create(service, caller, body, run_id), True
    except (UsageError, Problem):
        first = await in_thread(service.journal.run, run_id) if run_id else None
        if not (first and caller.owns(first)):
            raise
    said = (await in_thread(load_state, service.journal, first.id)).start
    if not _is_same_message(said, body):
        raise Problem(409, "conflict", "This Idempotency-Key was used for another message.", run_id=run_id)
    return first, False


def _is_same_message(said: Start, body: Chat) -> bool:
    """Tell whether a request repeats the one that began a run.

    A run that continues another inherits its system prompt, and in a conversation is given its place.
    """
    if said.is_erased:  # Only the key is left to go by.
        return True
    stored = [(file["media_type"], b64decode(file["data"])) for file in files_in(said.messages[-1])]
    sent = [(file.media_type, file.data) for file in map(Upload.as_file, body.attachments)]
    inherits = said.previous is not None and body.system_prompt is None
    return (
        (said.text, stored, said.conversation) == (body.message, sent, body.conversation)
        and (body.conversation is not None or said.previous == body.previous_run_id)
        and (inherits or (said.added_prompt or "") == (body.system_prompt or ""))
    )


async def catch_up(service: Service, caller: Caller, run: RunRecord, after: int) -> Events:
    """Give the events of a caller's own run after a step, up to where it rests."""
    assert service.driver
    timeline = service.timeline(run.id)
    for event in await timeline.read():
        if event["step"] > after and event["type"] not in HALTS:  # Pauses that it has left behind are no news.
            yield event
    status = timeline.state.status
    latest = await in_thread(service.journal.run, run.id)
    has_news = latest and (latest.status != status or latest.is_due(service.journal.now()))
    if status == "running" or (status == "paused" and has_news):
        async with aclosing(service.driver.watch(run, caller, len(timeline.state.steps) - 1)) as events:
            async for event in events:
                yield event
    else:
        yield await in_thread(halt_event, timeline.state, service.is_typed)


async def note_reading(service: Service, caller: Caller, run: RunRecord) -> None:
    """A caller who comes back for an answer that it had missed has no need to retry, so its next message is new."""
    if caller.owns(run):
        await in_thread(note_collection, service.journal, run.id)


async def noting_the_end(service: Service, caller: Caller, run: RunRecord, events: Events) -> Events:
    async with aclosing(events):
        async for event in events:
            if event["type"] == "run_ended":
                await note_reading(service, caller, run)
            yield event


async def reopen(service: Service, caller: Caller, run: RunRecord) -> None:
    """Let a caller's own run go on, if it has failed or was stopped."""
    if run.status == "failed":
        session = await RunSession.open(service.require_agent().settings, run.id, LOOP)
        await session.reopen(caller.name)


async def stop(service: Service, run: RunRecord) -> None:
    """Halt a run until it is reopened, whichever process has it."""
    assert service.driver
    session = await RunSession.open(service.require_agent().settings, run.id, LOOP)
    await session.stop()
    service.driver.cancelled(run)


def exchanges_up_to(service: Service, run_id: str) -> list[Exchange]:
    """Read each message of a chain of runs, and what came of it, oldest first. It blocks."""
    states = load_chain(service.journal, run_id)
    return [Exchange(message=state.start.text, **summary(state, service.is_typed)) for state in states]


async def _create(service: Service, caller: Caller, body: Chat, run_id: str | None) -> RunRecord:
    agent = service.require_agent()
    service.require_room(len(service.background))
    if body.previous_run_id is not None:
        await service.find_run(caller, body.previous_run_id)
    if service.workers and not await service.workers.is_up():
        raise Problem(503, "unavailable", "Temporal is unavailable, so no run was started.")
    # A caller's list may also name the tools of an inner agent, or ones that are withheld now.
    allowed = None if caller.tools is None else [name for name in caller.tools if name in agent.executor.registry]
    options = RunOptions(
        system_prompt=body.system_prompt,
        conversation=body.conversation,
        previous_run_id=body.previous_run_id,
        run_id=run_id,
        caller=caller.name,
        tenant=caller.tenant,
        deps=caller.dependencies,
        allowed_tools=allowed,
    )
    driver = Driver(is_for_request=service.workers is None)  # Temporal's workers know nothing of requests.
    try:
        session = await RunSession.start(
            agent.settings, body.prompt, options, LOOP, driver, will_run=False, origin="service"
        )
    except ConversationBusyError as error:
        raise Problem(409, "conflict", str(error), run_id=error.run_id) from None
    except NotFoundError:  # An admin may read another caller's run, but not speak in it.
        raise Problem(404, "not_found", "You have no run with this id.") from None
    # Not read back: were the journal to go away now, a stored run would be left with nobody to wake it.
    return RunRecord(
        session.state.id, "running", caller.name, root=None, title="", created=0, updated=0, tenant=caller.tenant
    )
