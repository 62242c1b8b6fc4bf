"""AG-UI. A call that waits is an interrupt, and `resume` answers it."""

from collections.abc import Iterator
from datetime import UTC, datetime
from secrets import token_hex
from typing import Any

from ag_ui import core
from pydantic import Field

from toolrail.execution import MAX_REASON, Answer, Approve, Deny, GiveResult
from toolrail.service.errors import Problem
from toolrail.service.frontends.threads import Thread, in_blocks, parse
from toolrail.service.schemas.requests import Given
from toolrail.service.timeline import Events
from toolrail.spec import JsonObject
from toolrail.utils.digits import read_exactly


class _Verdict(Given):
    approved: bool
    reason: str | None = Field(None, max_length=MAX_REASON)
    edits: JsonObject | None = Field(None, alias="editedArgs")


class _Result(Given):
    result: Any


_RESPONSES = {"approval": _Verdict.model_json_schema(), "result": _Result.model_json_schema()}


async def respond(thread: Thread, given: core.RunAgentInput) -> Events:
    """Answer interrupts, add the user's message, or else pick up the run whose stream was cut."""
    last = given.messages[-1] if given.messages else None
    assistants = (message for message in given.messages if isinstance(message, core.AssistantMessage))
    started = [call.id for message in assistants for call in message.tool_calls or ()]
    if given.resume:
        replies = {entry.interrupt_id: _reply(entry) for entry in given.resume}
        if len(replies) < len(given.resume):
            raise Problem(422, "validation", "An interrupt can get only one answer.")
        return _encode(await thread.answer(replies, started), given)
    if isinstance(last, core.UserMessage):
        return _encode(await thread.say(last.id, *_prompt(last)), given)
    run = await thread.latest_run() if last else None
    if run is None:
        raise Problem(422, "validation", "The last message must be the user's, unless resume answers an interrupt.")
    return _encode(await thread.pick_up(run, started), given)


def read_input(body: bytes) -> core.RunAgentInput:
    """Read a request. The usual reader would round an edited amount that has many digits."""
    return parse(core.RunAgentInput, read_exactly(body))


def _reply(entry: core.ResumeEntry) -> Answer | None:
    key = entry.interrupt_id
    if entry.status == "cancelled":
        return Deny(key)
    if entry.payload is None:
        return None
    if isinstance(entry.payload, dict) and "result" in entry.payload:
        return GiveResult(key, parse(_Result, entry.payload).result)
    verdict = parse(_Verdict, entry.payload)
    return Approve(key, verdict.edits) if verdict.approved else Deny(key, verdict.reason)


def _prompt(message: core.UserMessage) -> tuple[str, list[JsonObject]]:
    if isinstance(message.content, str):
        return message.content, []
    texts, files = [], []
    for part in message.content:
        if isinstance(part, core.TextPart):
            texts.append(part.text)
        elif isinstance(part.source, core.DataSource):
            files.append({"media_type": part.source.mime_type, "data": part.source.value})
        else:
            raise Problem(422, "validation", "Send a file as data. The service fetches nothing.")
    return "\n".join(texts), files


async def _encode(events: Events, given: core.RunAgentInput) -> Events:
    def dump(event: core.BaseEvent) -> JsonObject:
        return event.model_dump(by_alias=True, exclude_none=True)

    answered = {message.tool_call_id for message in given.messages if isinstance(message, core.ToolMessage)}
    yield dump(core.RunStartedEvent(thread_id=given.thread_id, run_id=given.run_id))
    async for event in in_blocks(events):
        if not (event["type"] == "result" and event["id"] in answered):
            for translated in _translate(event, given):
                yield dump(translated)


def _translate(event: JsonObject, given: core.RunAgentInput) -> Iterator[core.BaseEvent]:
    id = event.get("id", "")
    match event["type"]:
        case "text_start":
            yield core.TextMessageStartEvent(message_id=id, role="assistant")
        case "text":
            yield core.TextMessageContentEvent(message_id=id, delta=event["text"])
        case "text_end":
            yield core.TextMessageEndEvent(message_id=id)
        case "reasoning_start":
            yield core.ReasoningStartEvent(message_id=id)
            yield core.ReasoningMessageStartEvent(message_id=id, role="reasoning")
        case "reasoning":
            yield core.ReasoningMessageContentEvent(message_id=id, delta=event["text"])
        case "reasoning_end":
            yield core.ReasoningMessageEndEvent(message_id=id)
            yield core.ReasoningEndEvent(message_id=id)
        case "call_started":
            yield core.ToolCallStartEvent(tool_call_id=id, tool_call_name=event["name"])
            yield core.ToolCallArgsEvent(tool_call_id=id, delta=event["arguments"] or "{}")
            yield core.ToolCallEndEvent(tool_call_id=id)
        case "result":
            yield core.ToolCallResultEvent(message_id=token_hex(8), tool_call_id=id, content=event["content"])
        case "run_paused" | "run_ended":
            yield _last(event, given)
        case "error":
            yield core.RunErrorEvent(message=event["detail"], code=event["code"])
        case "progress" | "text_retracted" | "model_delayed":
            yield core.CustomEvent(name=f"toolrail.{event['type']}", value=event)


def _last(halt: JsonObject, given: core.RunAgentInput) -> core.BaseEvent:
    outcome: core.RunFinishedOutcome
    if halt["status"] == "paused":
        outcome = core.RunFinishedInterruptOutcome(interrupts=list(map(_interrupt, halt["pending"])))
    elif halt["status"] == "completed":
        outcome = core.RunFinishedSuccessOutcome()
    elif halt["status"] == "cancelled":
        outcome = core.RunFinishedCancelledOutcome()
    else:
        return core.RunErrorEvent(message=f"The run has no answer: {halt['detail']}.", code=halt["status"])
    ours = {name: halt[name] for name in ("run_id", "usage", "cost")}
    return core.RunFinishedEvent(
        thread_id=given.thread_id, run_id=given.run_id, result=halt["response"], outcome=outcome, metadata=ours
    )


def _interrupt(call: JsonObject) -> core.Interrupt:
    return core.Interrupt(
        id=call["key"],
        reason="tool_call" if call["waits_for"] == "approval" else "input_required",
        message=call["summary"] or f"{call['name']} waits for its {call['waits_for']}.",
        tool_call_id=call["id"],
        response_schema=_RESPONSES.get(call["waits_for"]),
        expires_at=call["expires_at"] and datetime.fromtimestamp(call["expires_at"], UTC).isoformat(),
        metadata=call,
    )
