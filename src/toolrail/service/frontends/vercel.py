"""The UI message stream of Vercel's AI SDK. An approval's id is the pending call's key."""

import json
import re
from collections.abc import Iterator
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from toolrail.agent import RESUMABLE
from toolrail.execution import MAX_REASON, Answer, Approve, Deny
from toolrail.service.errors import Problem
from toolrail.service.frontends.threads import Thread, in_blocks
from toolrail.service.timeline import Events
from toolrail.spec import JsonObject

HEADERS = {"x-vercel-ai-ui-message-stream": "v1"}
LAST_LINE = "[DONE]"

_DATA_URL = re.compile(r"data:[^,]*;base64,(.*)", re.DOTALL)
_REASONS = {"completed": "stop", "paused": "tool-calls", "cut_off": "length", "refused": "content-filter"}


class _Read(BaseModel):
    """Clients add fields of their own. None of those decides anything."""

    model_config = ConfigDict(strict=True)


class UiApproval(_Read):
    id: str
    approved: bool | None = None
    reason: str | None = Field(None, max_length=MAX_REASON)


class UiPart(_Read):
    type: str
    id: str | None = None
    text: str = ""
    url: str = ""
    media_type: str = Field("", alias="mediaType")
    filename: str | None = None
    tool_call_id: str | None = Field(None, alias="toolCallId")
    state: str | None = None
    approval: UiApproval | None = None


class UiMessage(_Read):
    id: str
    role: str
    parts: list[UiPart]


class UiChat(_Read):
    id: str = Field(description="The conversation")
    messages: list[UiMessage] = Field(min_length=1, description="Only the last is read")


async def respond(thread: Thread, last: UiMessage) -> Events:
    """Take a chat's last message, which is the user's or answers a pause."""
    if last.role == "user":
        text = "\n".join(part.text for part in last.parts if part.type == "text")
        events = await thread.say(last.id, text, [_file(part) for part in last.parts if part.type == "file"])
        return _encode(events, thread.run_id, message_id=thread.run_id)
    # Several parts may name one request. The last counts, unless another denies it.
    replies = dict(sorted(_replies(last), key=lambda pair: isinstance(pair[1], Deny)))
    if last.role != "assistant" or not replies:
        raise Problem(422, "validation", "The last message must be the user's, or have a call that waits.")
    events = await thread.answer(replies, [part.tool_call_id for part in last.parts if part.tool_call_id])
    return _encode(events, thread.run_id, message_id=last.id)


async def pick_up(thread: Thread) -> Events | None:
    """Show the latest run from its start, under the id that its message has had. None if it has ended."""
    run = await thread.latest_run()
    if run is None or run.status not in RESUMABLE:
        return None
    return _encode(await thread.pick_up(run), run.id, message_id=run.id)


def _replies(message: UiMessage) -> Iterator[tuple[str, Answer | None]]:
    yield from ((part.id, None) for part in message.parts if part.type == "data-pending" and part.id)
    for part in message.parts:
        approval = part.approval
        if approval is None:
            continue
        if part.state != "approval-responded" or approval.approved is None:
            yield approval.id, None
        else:
            yield approval.id, Approve(approval.id) if approval.approved else Deny(approval.id, approval.reason)


def _file(part: UiPart) -> JsonObject:
    data = _DATA_URL.fullmatch(part.url)
    if data is None:
        raise Problem(422, "validation", "Send a file as a data: URL in base64. The service fetches nothing.")
    return {"media_type": part.media_type, "data": data[1], "name": part.filename}


async def _encode(events: Events, run_id: str, message_id: str) -> Events:
    """Translate events, and mark the protocol's steps: each is one turn of the model, with its calls.

    The client sends approvals only if no other call of the last step is open. So those that a script or an inner agent
    asks for get a step of their own.
    """
    yield {"type": "start", "messageId": message_id, "messageMetadata": {"run_id": run_id}}
    step: Literal["turn", "results", "inner"] | None = None
    async for event in in_blocks(events):
        kind = event["type"]
        is_words, is_inner = kind in ("text_start", "reasoning_start"), bool(event.get("is_inner"))
        is_next = (is_words and step != "turn") or (is_inner and step != "inner")
        if step and (is_next or kind in ("run_paused", "run_ended", "error")):
            step = None
            yield {"type": "finish-step"}
        if not step and (is_words or kind == "call_started"):
            step = "inner" if is_inner else "turn"
            yield {"type": "start-step"}
        if step and kind == "result":
            step = "results"
        for chunk in _translate(event):
            yield chunk


def _translate(event: JsonObject) -> Iterator[JsonObject]:
    kind = event["type"]
    match kind:
        case "text_start" | "text_end" | "reasoning_start" | "reasoning_end":
            yield {"type": kind.replace("_", "-"), "id": event["id"]}
        case "text" | "reasoning":
            yield {"type": f"{kind}-delta", "id": event["id"], "delta": event["text"]}
        case "call_started":
            call = {"toolCallId": event["id"], "toolName": event["name"], "input": _parsed(event["arguments"])}
            yield {"type": "tool-input-available", **call}
        case "result":
            yield _output(event) | {"toolCallId": event["id"]}
        case "run_paused" | "run_ended":
            yield from _last(event)
        case "error":
            yield {"type": "error", "errorText": event["detail"]}
        case "progress" | "text_retracted" | "model_delayed":
            yield {"type": f"data-{kind.replace('_', '-')}", "data": event, "transient": True}


def _output(result: JsonObject) -> JsonObject:
    error = result["error"]
    if not error:
        return {"type": "tool-output-available", "output": result["output"]}
    if error["denied"]:
        return {"type": "tool-output-denied"}
    return {"type": "tool-output-error", "errorText": error["message"]}


def _last(halt: JsonObject) -> Iterator[JsonObject]:
    for call in halt["pending"]:
        yield {"type": "data-pending", "id": call["key"], "data": call}
        if call["waits_for"] == "approval":
            yield {"type": "tool-approval-request", "approvalId": call["key"], "toolCallId": call["id"]}
    if halt["status"] == "cancelled":
        yield {"type": "abort"}
    elif halt["status"] in _REASONS:
        ours = {name: halt[name] for name in ("run_id", "usage", "cost")}
        yield {"type": "finish", "finishReason": _REASONS[halt["status"]], "messageMetadata": ours}
    else:
        yield {"type": "error", "errorText": f"The run has no answer: {halt['detail']}."}


def _parsed(arguments: str) -> Any:
    try:
        return json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments
