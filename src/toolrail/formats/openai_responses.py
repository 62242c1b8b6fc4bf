"""OpenAI's Responses API."""

import re
from collections.abc import Sequence

from toolrail.formats.attachments import IMAGES, PDF, Media, Part, data_url, parts_of, split, with_text
from toolrail.formats.failures import reported
from toolrail.formats.history import ModelTurn, TextTurn, WireCall, keep_native, turns
from toolrail.formats.wire import Piece, count, not_a_function_call, provider_tool, read_call, reasoning, without_nulls
from toolrail.messages import Reply, Stop
from toolrail.spec import JsonObject, ToolSpec
from toolrail.transcript import Message, ToolMessage, Usage

FORMAT = "openai"
TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_CALL_ID = re.compile(r".{1,64}")
MEDIA = Media(IMAGES | {PDF}, document_bytes=32_000_000)
_FOR_THE_CLIENT = {
    "apply_patch_call",
    "computer_call",
    "custom_tool_call",
    "local_shell_call",
    "mcp_approval_request",
    "shell_call",
}


def define(spec: ToolSpec, strict: bool) -> JsonObject:
    """`strict` is always there: without it the service tries strict, and optional parameters stop being optional."""
    described = {"description": spec.description} if spec.description else {}
    return {"type": "function", "name": spec.name, **described, "parameters": spec.parameters, "strict": strict}


def read(response: JsonObject) -> Reply:
    if response.get("status") == "failed":
        raise reported(response.get("error") or "the response failed")
    items = response["output"]
    _refuse_other_calls(items)
    calls = [
        read_call(item.get("call_id"), item.get("name"), item.get("arguments")) for item in filter(_is_call, items)
    ]
    said = [item for item in items if item["type"] == "message"]
    answers = [item for item in said if item.get("phase") != "commentary"]
    parts = [part for item in answers or said for part in item.get("content") or ()]
    text = "".join(part.get("text") or part.get("refusal") or "" for part in parts)
    stop = "refusal" if any(part.get("refusal") for part in parts) else _stop(response)
    if stop == "end" and said and not (answers or calls):
        stop = "pause"  # It has only said what it is about to do.
    own = [_kept(item) for item in items]
    while own and own[-1]["type"] == "reasoning":  # Refused without the item that was to follow it.
        own.pop()
    native = keep_native(FORMAT, own, _bare(text, len(calls)), calls, _CALL_ID)
    reason = (response.get("incomplete_details") or {}).get("reason") or response.get("status")
    return Reply(text, calls, stop, _usage(response.get("usage") or {}), native, reason)


def _refuse_other_calls(items: list[JsonObject]) -> None:
    answered = {item.get("call_id") for item in items if item["type"].endswith("_output")} - {None}
    for item in items:
        is_ours = item["type"] in _FOR_THE_CLIENT or item.get("execution") == "client"
        if is_ours and item.get("call_id") not in answered:
            raise not_a_function_call(item["type"])


def _stop(response: JsonObject) -> Stop:
    if (response.get("incomplete_details") or {}).get("reason") == "content_filter":
        return "refusal"
    statuses = {item.get("status") for item in (response, *filter(_is_call, response["output"]))}
    return "end" if statuses <= {None, "completed"} else "cut_off"


def _usage(usage: JsonObject) -> Usage:
    return Usage(
        count(usage, "input_tokens"),
        count(usage, "output_tokens"),
        count(usage.get("input_tokens_details"), "cached_tokens"),
        count(usage.get("output_tokens_details"), "reasoning_tokens"),
        count(usage.get("input_tokens_details"), "cache_write_tokens"),
    )


def _kept(item: JsonObject) -> JsonObject:
    """Return an item as it goes back, less what the neutral message holds and what the service does not take."""
    item = without_nulls(item, "created_by")
    if item["type"] == "shell_call_output" and isinstance(item.get("output"), list):
        return {**item, "output": [without_nulls(chunk, "created_by") for chunk in item["output"]]}
    if _is_call(item):
        return without_nulls(item, "call_id", "name", "arguments", "parsed_arguments")
    if item["type"] == "message":
        return {**item, "content": [without_nulls(part, "parsed") for part in item.get("content") or ()]}
    return item


def encode(messages: Sequence[Message]) -> list[JsonObject]:
    items: list[JsonObject] = []
    for turn in turns(messages, FORMAT, TOOL_NAME, _CALL_ID):
        items += _turn(turn) if isinstance(turn, ModelTurn) else [_said(turn)]
    return items


def _said(said: TextTurn) -> JsonObject:
    content = said.content if isinstance(said.content, str) else list(map(_part, parts_of(said.content, MEDIA)))
    return {"role": said.role, "content": content}


def _turn(turn: ModelTurn) -> list[JsonObject]:
    items = turn.blocks(_bare, _is_call, _fill)
    sent = zip(turn.calls, filter(_is_call, items), strict=True)
    return items + [_result(item, call.result) for call, item in sent if call.result]


def _bare(text: str, calls: int) -> list[JsonObject]:
    return ([{"role": "assistant", "content": text}] if text else []) + [{"type": "function_call"}] * calls


def _is_call(item: JsonObject) -> bool:
    return item.get("type") == "function_call"


def _fill(item: JsonObject, call: WireCall) -> JsonObject:
    return {**item, "call_id": call.id, "name": call.name, "arguments": call.arguments}


def _result(call: JsonObject, result: ToolMessage) -> JsonObject:
    text, files = split(result, MEDIA)
    output = [_part(part) for part in with_text(text, files)] if files else text
    return without_nulls(
        {"type": "function_call_output", "call_id": call["call_id"], "output": output, "caller": call.get("caller")}
    )


def _part(part: Part) -> JsonObject:
    if isinstance(part, str):
        return {"type": "input_text", "text": part}
    if part["media_type"] == PDF:
        return {"type": "input_file", "filename": part["name"] or "file.pdf", "file_data": data_url(part)}
    return {"type": "input_image", "image_url": data_url(part), "detail": "auto"}


class Stream:
    """The last event holds the whole response. The others matter only for a stream that ends early."""

    def __init__(self) -> None:
        self._items: list[JsonObject] = []
        self._open_call: JsonObject | None = None
        self._text: list[str] = []
        self._last: JsonObject | None = None

    @property
    def ended(self) -> bool:
        return self._last is not None

    def add(self, chunk: JsonObject) -> list[Piece]:
        match chunk:
            case {"type": "response.output_text.delta" | "response.refusal.delta", "delta": str(text)}:
                self._text.append(text)
                return [text]
            case {"type": "response.reasoning_summary_text.delta" | "response.reasoning_text.delta"}:
                return reasoning(chunk.get("delta"))
            case {"type": "response.output_item.added", "item": {"type": "function_call"} as item}:
                self._open_call = item
            case {"type": "response.output_item.done", "item": dict(item)}:
                self._items.append(item)
                self._open_call, self._text = None, []
                if item["type"].endswith("_call") and not _is_call(item):
                    given = item.get("action") or {
                        key: item[key] for key in ("queries", "code", "arguments") if key in item
                    }
                    return [provider_tool(item.get("name") or item["type"].removesuffix("_call"), given)]
            case {"type": "response.completed" | "response.incomplete" | "response.failed" as kind}:
                self._last = {**chunk["response"], "status": chunk["response"].get("status") or kind.partition(".")[2]}
        return []

    def response(self) -> JsonObject:
        if self._last is not None:
            return {**self._last, "output": self._last.get("output") or self._items}
        # The service keeps nothing of a stream that broke off, and answers 404 to its reasoning and its ids.
        items = [without_nulls(item, "id") for item in self._items if item["type"] in ("message", "function_call")]
        if self._text:
            part = {"type": "output_text", "text": "".join(self._text), "annotations": []}
            items.append({"type": "message", "role": "assistant", "content": [part]})
        if self._open_call:
            items.append(without_nulls(self._open_call, "id"))
        return {"object": "response", "status": "incomplete", "output": items}
