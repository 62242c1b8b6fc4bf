"""What the front ends' protocols share: a thread is a conversation, and a request adds a message or answers a pause.

Their clients send the whole history each time. Only the newest message and the answers are read from it: the rest comes
from the journal, and the right to answer from the caller.

Their Stop button only hangs up, which looks just like a lost connection. So a hang-up does what is right for both. It
stops the run, so that no further write starts, and does not end it, so that the page can pick it up again.
"""

import asyncio
import json
from collections.abc import Collection, Iterator, Mapping
from contextlib import aclosing
from dataclasses import dataclass, field
from functools import partial
from secrets import token_hex
from typing import Self, TypeVar

from pydantic import BaseModel, ValidationError

from toolrail.execution import Answer, Deny
from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallRecord, RunRecord
from toolrail.runtime.workers import in_thread
from toolrail.service import chats
from toolrail.service.auth.callers import Caller
from toolrail.service.decisions import decide
from toolrail.service.errors import Problem, as_problem, describe_faults
from toolrail.service.schemas.requests import Chat
from toolrail.service.schemas.responses import Call
from toolrail.service.service import Service
from toolrail.service.timeline import HALTS, Events
from toolrail.spec import JsonObject

Model = TypeVar("Model", bound=BaseModel)

STOP_SECONDS = 5
_STREAMED = ("text", "reasoning")


@dataclass(frozen=True, slots=True)
class _Calls:
    """The calls that a client has been told of. It would wait for ever for one that is only queued behind another."""

    run_id: str
    started: set[str] = field(default_factory=set)
    held: dict[str, JsonObject] = field(default_factory=dict)
    """The starts of the calls that may not have begun: those of a stored turn, and those of a script's rehearsal."""

    @classmethod
    def resumed(cls, run: RunRecord, stored: list[JsonObject], started: Collection[str]) -> Self:
        """Go on from a run's `stored` events, of whose calls the client has been shown those `started`."""
        return cls(run.id, set(started), {event["id"]: event for event in stored if event["type"] == "call_started"})

    def in_order(self, event: JsonObject) -> Iterator[JsonObject]:
        """Give the events to show for one: each call starts once, and before its result."""
        kind, id = event["type"], event.get("id", "")
        if kind not in ("call_started", "result"):
            yield event
            return
        if kind == "call_started":
            self.held[id] = event
        is_certain = kind == "result" or not ("step" in event or CallKey(id).is_under(self.run_id))
        if is_certain and id in self.held and id not in self.started:
            self.started.add(id)
            yield self.held.pop(id)
        if kind == "result" and id in self.started:
            yield event


@dataclass(slots=True)
class Thread:
    """One caller's conversation, as a front end sees it.

    Its events are the service's own, in which each call starts once and `run_paused` has the inbox's items.
    """

    service: Service
    caller: Caller
    id: str
    run_id: str = ""
    """The run that this request is about."""
    _following: RunRecord | None = None
    """That run, until the client has been shown where it rests."""

    async def say(self, message_id: str, text: str, attachments: list[JsonObject]) -> Events:
        """Add a message. If it has been added before, its run is shown again, and never repeated."""
        chat = parse(Chat, {"message": text, "attachments": attachments, "conversation": self.id})
        run_id = chats.run_id_for(json.dumps([self.id, message_id, text, attachments]), self.caller)
        await self._wait_for_stop()
        run, _ = await chats.start(self.service, self.caller, chat, run_id)
        return await self._follow(run, 0, _Calls(run.id))

    async def latest_run(self) -> RunRecord | None:
        await self._wait_for_stop()
        journal = self.service.journal
        conversation = await in_thread(journal.conversations.get, self.id, *self.caller.identity)
        return await in_thread(journal.run, conversation.run_id) if conversation else None

    async def pick_up(self, run: RunRecord, started: Collection[str] = ()) -> Events:
        """Let a run go on, and show it from the last turn with a call among those `started` in the client."""
        calls = _Calls.resumed(run, await self.service.timeline(run.id).read(), started)
        after = max((calls.held[id]["step"] for id in started if id in calls.held), default=0)
        return await self._follow(run, after, calls)

    def hang_up(self) -> None:
        """Stop the run, unless the client has been shown where it rests."""
        if self._following:
            stop = self.service.background.persist(partial(chats.stop, self.service, self._following))
            self.service.stops[self.caller.identity, self.id] = stop

    async def answer(self, replies: Mapping[str, Answer | None], started: Collection[str]) -> Events:
        """Answer a pause, by pending key, and show what has happened since. None decides nothing.

        `started` has the ids of the calls that the client knows of.
        """
        run = await self.latest_run()
        events = await self.service.timeline(run.id).read() if run else []
        pauses = (event for event in reversed(events) if event["type"] == "run_paused")
        first_asked = {call["key"]: pause["step"] for pause in pauses for call in pause["pending"]}
        if run is None or not replies.keys() <= first_asked.keys():
            raise Problem(404, "not_found", "This conversation's latest run has made no such request.")
        given = [reply for reply in replies.values() if reply]
        await decide(self.service, self.caller, await in_thread(self._with_calls, given, run))
        after = max(first_asked[key] for key in replies)
        return await self._follow(run, after, _Calls.resumed(run, events, started), replies)

    def _with_calls(self, replies: list[Answer], run: RunRecord) -> list[tuple[Answer, CallRecord]]:
        """Pair the answers that can still count with their calls. It blocks.

        Clients send earlier answers again. Those calls no longer wait, and the stream shows what came of them. But a
        denial also counts for a call that waits no more because somebody else has approved it.
        """
        journal = self.service.journal
        waiting = {record.key: record for record in journal.pending(run_id=run.id)}
        denied = journal.calls_by_key({CallKey.of_ticket(reply.key) for reply in replies if isinstance(reply, Deny)})
        calls = waiting | {key: record for key, record in denied.items() if record.terms}
        given = ((reply, calls.get(CallKey.of_ticket(reply.key))) for reply in replies)
        return [(reply, record) for reply, record in given if record]

    async def _wait_for_stop(self) -> None:
        """Let a stop reach the journal first, or a message that follows it at once would find the run busy."""
        stop = self.service.stops.get((self.caller.identity, self.id))
        if stop:
            await asyncio.wait([stop], timeout=STOP_SECONDS)

    async def _follow(self, run: RunRecord, after: int, calls: _Calls, answered: Collection[str] = ()) -> Events:
        await chats.reopen(self.service, self.caller, run)
        self.run_id, self._following = run.id, run
        return self._shown(run, chats.catch_up(self.service, self.caller, run, after), calls, answered)

    async def _shown(self, run: RunRecord, events: Events, calls: _Calls, answered: Collection[str]) -> Events:
        has_text = False
        async with aclosing(events):
            async for event in events:
                kind = event["type"]
                if kind in HALTS:
                    self._following = None
                    if event["response"] is not None and not has_text:  # The model does not stream, or it is typed.
                        answer = event["response"]
                        yield {"type": "text", "text": answer if isinstance(answer, str) else json.dumps(answer)}
                    for last in await self._halted(run, event, calls.started, answered):
                        yield last
                    return
                has_text = kind == "text" or (has_text and kind != "result")
                for shown in calls.in_order(event):
                    yield shown
        raise Problem(503, "unavailable", "The service is stopping. The run will resume.")

    async def _halted(
        self, run: RunRecord, halt: JsonObject, started: Collection[str], answered: Collection[str]
    ) -> list[JsonObject]:
        """Give each pending call an `id`. One that a script or an inner agent made is shown as a call of its own."""
        if not (halt["pending"] or answered):
            return [halt]
        stored = await self.service.timeline(run.id).read()
        ids = {event["key"]: event["id"] for event in reversed(stored) if event["type"] == "call_started"}
        waiting = [call["call_key"] for call in halt["pending"]]
        ended = set(map(CallKey.of_ticket, answered)).intersection(started).difference(waiting)

        def describe() -> list[JsonObject]:
            records, views = self.service.journal.calls_by_key({*waiting, *ended}), self.service.views
            items = views.inbox([records[key] for key in waiting], self.caller)
            pending = [  # The key is the pause's, as the call may have been decided since.
                item.model_dump() | call | {"id": ids.get(call["call_key"], call["call_key"])}
                for item, call in zip(items, halt["pending"], strict=True)
            ]
            results = map(_as_result, views.calls([records[key] for key in sorted(ended)]))
            starts = (_as_start(item) for item in pending if item["id"] not in started)
            return [*results, *starts, halt | {"pending": pending}]

        return await in_thread(describe)


def parse(model: type[Model], value: object) -> Model:
    """Validate a part of a request. Raises `Problem`."""
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise Problem(422, "validation", describe_faults(error.errors())) from None


def _as_start(item: JsonObject) -> JsonObject:
    call = {"id": item["id"], "name": item["name"], "arguments": json.dumps(item["arguments"])}
    return {"type": "call_started", "is_inner": item["id"] == item["call_key"], **call}


def _as_result(call: Call) -> JsonObject:
    status, text = call.outcome.status, call.outcome.text
    error = None if status == "succeeded" else {"message": text, "denied": status == "denied"}
    return {"type": "result", "id": call.call_key, "content": text, "output": text, "error": error}


async def in_blocks(events: Events) -> Events:
    """Give each stretch of text or reasoning an `id`, a `*_start` and a `*_end`, as both protocols need.

    A failure becomes a last event of the type `error`.
    """
    kind = block = None
    try:
        async with aclosing(events):
            async for event in events:
                if kind and event["type"] != kind:
                    yield {"type": f"{kind}_end", "id": block}
                    kind = None
                if not kind and event["type"] in _STREAMED:
                    kind, block = event["type"], token_hex(8)
                    yield {"type": f"{kind}_start", "id": block}
                yield event | {"id": block} if kind else event
    except Exception as error:
        if kind:
            yield {"type": f"{kind}_end", "id": block}
        problem = as_problem(error).body
        yield {"type": "error", "code": problem["type"], "detail": problem["detail"]}
