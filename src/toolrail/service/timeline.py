"""A run as clients see it: a summary, and events. Live events and those read from the journal have one shape."""

import asyncio
import json
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from dataclasses import asdict, replace

from toolrail.agent import WHY, Background, Halt, Results, RunState, Start, Step, Turn, load_step
from toolrail.calls import NO_DETAILS, ToolResult
from toolrail.events import CallEvent, CallFinished, CallStarted, CallWaiting, Progress, TextDelta
from toolrail.journal.serialization import dump_pending, dump_result, shared_output
from toolrail.journal.store import Journal
from toolrail.messages import ModelDelayed, ModelEvent, ProviderToolUsed, ReasoningDelta, TextRetracted
from toolrail.models.prices import cost_of
from toolrail.rendering import as_json, as_plain
from toolrail.runtime.workers import in_thread
from toolrail.service.errors import PROVIDER_FAILURES
from toolrail.spec import JsonObject

Events = AsyncGenerator[JsonObject, None]

HALTS = ("run_paused", "run_ended")
MAX_POLL_SECONDS = 0.5

_DETAILS = {
    "running": "it is still under way",
    "paused": "calls wait for an answer",
    "failed": "the model or the service failed; the server's log says how",
    "max_iterations": "the model was still calling tools when its turns ran out; an admin can give it more",
    "token_budget": "it used up its token budget; an admin can give it more",
    "cost_budget": "it used up its cost budget; an admin can give it more",
    "cut_off": "the model's answer was cut off at its length limit",
}
"""Why a run has no answer, where the library's own words are for a programmer."""


def summary(state: RunState, is_typed: bool) -> JsonObject:
    """Sum a run up. It blocks while the prices are first loaded."""
    cost = cost_of(state.charges)
    response = state.output if state.status == "completed" else None
    if response and is_typed:
        with suppress(ValueError):  # The run may be older than the agent's output type.
            response = json.loads(response)
    return {
        "run_id": state.id,
        "status": state.status,
        "response": response,
        "detail": _detail(state),
        "usage": asdict(state.usage) | {"total_tokens": state.usage.total_tokens},
        "cost": None if cost is None else f"{cost:f}",
        "pending": [dump_pending(call) for call in state.pending],
    }


def _detail(state: RunState) -> str | None:
    if state.why_stopped:
        return state.why_stopped
    if state.status == "failed" and state.output in PROVIDER_FAILURES:
        return PROVIDER_FAILURES[state.output]
    return _DETAILS.get(state.status) or WHY.get(state.status)


def halt_event(state: RunState, is_typed: bool) -> JsonObject:
    kind = "run_paused" if state.status == "paused" else "run_ended"
    return {"type": kind, "step": len(state.steps) - 1, **summary(state, is_typed)}


def dump_event(event: TextDelta | ModelEvent | CallEvent | CallWaiting) -> JsonObject:
    match event:
        case TextDelta(text) | ReasoningDelta(text) | TextRetracted(text):
            fields: JsonObject = {"text": text}
        case ModelDelayed(reason, message):
            fields = {"reason": reason, "message": message}
        case ProviderToolUsed(name, arguments):
            fields = {"name": name, "arguments": arguments}
        case CallWaiting(pending):
            fields = dump_pending(pending)
        case CallStarted(call):
            sent = call.arguments if isinstance(call.arguments, str) else as_json(call.arguments or {})
            fields = {"id": call.id, "name": call.name, "arguments": sent}
        case Progress(call, message, done, total):
            fields = {"id": call.id, "message": message, "done": done, "total": total}
        case CallFinished(result):
            fields = _dump_result(result)
    return {"type": event.type, **fields}


def _dump_result(result: ToolResult) -> JsonObject:
    stored = dump_result(replace(result, details=NO_DETAILS))
    del stored["is_json"]
    return stored | {"output": as_plain(shared_output(result))}


class Timeline:
    """Reads one run's steps from the journal, whichever process writes them."""

    state: RunState

    def __init__(self, journal: Journal, run_id: str, is_typed: bool) -> None:
        self._journal, self._run_id, self._is_typed = journal, run_id, is_typed
        self._position = 0

    async def read(self) -> list[JsonObject]:
        """Give the events since the last read."""
        return await in_thread(self._read)

    def _read(self) -> list[JsonObject]:
        events: list[JsonObject] = []
        for body in self._journal.steps(self._run_id, self._position):
            when = {"step": self._position, "at": body.get("at")}
            events += (event | when for event in self._apply(load_step(body)))
            self._position += 1
        return events

    async def follow(self, background: Background) -> Events:
        """Yield every event, old and new, through pauses, until the run ends or the service stops."""
        delay = 0.0
        while not background.stopping:
            events = await self.read()
            for event in events:
                yield event
            if self.state.status not in ("running", "paused"):
                return
            delay = 0.02 if events else min(delay * 1.5, MAX_POLL_SECONDS)
            await asyncio.sleep(delay)

    async def until_halt(self, background: Background, after: int) -> Events:
        """Yield the events after a step, up to the next pause or the end."""
        async with aclosing(self.follow(background)) as events:
            async for event in events:
                if event["step"] > after:
                    yield event
                    if event["type"] in HALTS:
                        return

    def _apply(self, step: Step) -> Iterator[JsonObject]:
        if isinstance(step, Start):
            self.state = RunState(self._run_id, step)
            yield {"type": "run_started", "run_id": self._run_id, "message": step.text, "attachments": step.attachments}
            return
        had_ended = self.state.status not in ("running", "paused")
        self.state.apply(step)
        if had_ended and self.state.status == "running":
            yield {"type": "run_resumed"}
        if isinstance(step, Turn):
            if step.message["content"]:
                yield dump_event(TextDelta(step.message["content"]))
            for position, call in enumerate(step.shown_calls):
                key = self.state.key_of(step.copies.get(position, position))
                yield dump_event(CallStarted(call)) | {"key": str(key)}
        elif isinstance(step, Results):
            yield from (dump_event(CallFinished(result)) for _, result in sorted(step.results.items()))
        elif isinstance(step, Halt):
            yield halt_event(self.state, self._is_typed)
