"""Amazon Bedrock's Converse API, as boto3 speaks it: blobs are bytes."""

import re
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count as numbers
from typing import Any

from toolrail.formats.attachments import IMAGES, NO_MEDIA, PDF, Media, Part, parts_of, split, with_text
from toolrail.formats.failures import reported
from toolrail.formats.fragments import streamed_input
from toolrail.formats.history import TextTurn, WireCall, append_merged, keep_native, stand_in_id, turns
from toolrail.formats.wire import Piece, count, provider_tool, read_call, reasoning, stop_for, without_nulls
from toolrail.messages import Reply
from toolrail.spec import JsonObject, ToolSpec
from toolrail.transcript import Message, ToolMessage, Usage

FORMAT = "bedrock"
TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_CALL_ID = re.compile(r"[A-Za-z0-9_.:-]{1,64}")
_DOCUMENTS = {
    PDF: "pdf",
    "application/msword": "doc",
    "application/vnd.ms-excel": "xls",
    "application/vnd.openxmlformats-officedocument.wordprocessingml.document": "docx",
    "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet": "xlsx",
}
MEDIA = Media(IMAGES.union(_DOCUMENTS), image_bytes=3_750_000, document_bytes=4_500_000, images=20, documents=5)
_BLOB_KEYS = ("redactedContent", "bytes")


def define(spec: ToolSpec, strict: bool) -> JsonObject:
    described = {"name": spec.name, "description": spec.description or None}
    return {
        "toolSpec": without_nulls({**described, "inputSchema": {"json": spec.parameters}, "strict": strict or None})
    }


def read(response: JsonObject) -> Reply:
    blocks = response["output"]["message"]["content"]
    given = [block["toolUse"] for block in filter(_is_call, blocks)]
    calls = [read_call(call.get("toolUseId"), call.get("name"), call.get("input")) for call in given]
    text = "".join(map(_text, blocks))
    own = [_kept(block) for block in blocks if "text" not in block or block["text"].strip()]
    native = keep_native(FORMAT, own, _bare(text, len(calls)), calls, _CALL_ID)
    reason = response["stopReason"]
    return Reply(text, calls, stop_for(reason), _usage(response.get("usage") or {}), native, reason)


def _text(block: JsonObject) -> str:
    cited = block.get("citationsContent", {}).get("content", ())
    return "".join(part.get("text", "") for part in (block, *cited))


def _usage(usage: JsonObject) -> Usage:
    cached, written = count(usage, "cacheReadInputTokens"), count(usage, "cacheWriteInputTokens")
    return Usage(count(usage, "inputTokens") + written + cached, count(usage, "outputTokens"), cached, 0, written)


def _kept(block: JsonObject) -> Any:
    if _is_call(block):
        return {"toolUse": without_nulls(block["toolUse"], "toolUseId", "name", "input")}
    return _blobs_to_text(block)


def _blobs_to_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _blobs_to_text(field) for key, field in value.items()}
    if isinstance(value, list):
        return [_blobs_to_text(item) for item in value]
    return b64encode(value).decode() if isinstance(value, bytes) else value


def _text_to_blobs(value: Any, key: str = "") -> Any:
    if isinstance(value, dict) and key not in ("input", "json"):
        return {name: _text_to_blobs(field, name) for name, field in value.items()}
    if isinstance(value, list) and key not in ("input", "json"):
        return [_text_to_blobs(item) for item in value]
    return b64decode(value) if key in _BLOB_KEYS else value


def encode(messages: Sequence[Message]) -> list[JsonObject]:
    encoded: list[JsonObject] = []
    names = (f"document {number}" for number in numbers(1))
    for turn in turns(messages, FORMAT, TOOL_NAME, _CALL_ID):
        if isinstance(turn, TextTurn):
            append_merged(
                encoded, "user", _with_closing_text([_block(part, names) for part in parts_of(turn.as_user, MEDIA)])
            )
        else:
            append_merged(encoded, "assistant", list(map(_text_to_blobs, turn.blocks(_bare, _is_call, _fill))))
            append_merged(encoded, "user", [_result(call, result) for call, result in turn.results])
    return encoded


def _with_closing_text(blocks: list[JsonObject]) -> list[JsonObject]:
    """Bedrock refuses a document with no text beside it, and a cache point right after most documents."""
    kinds = [kind for block in blocks for kind in block]
    needs_text = "document" in kinds and (kinds[-1] == "document" or "text" not in kinds)
    return [*blocks, {"text": "(See the attachment.)"}] if needs_text else blocks


def _bare(text: str, calls: int) -> list[JsonObject]:
    slot: JsonObject = {"toolUse": {}}
    return ([{"text": text}] if text.strip() else []) + [slot] * calls


def _is_call(block: JsonObject) -> bool:
    return "toolUse" in block and block["toolUse"].get("type") != "server_tool_use"


def _fill(block: JsonObject, call: WireCall) -> JsonObject:
    return {"toolUse": {**block["toolUse"], "toolUseId": call.id, "name": call.name, "input": call.input}}


def _result(call: WireCall, result: ToolMessage) -> JsonObject:
    """`status` goes only with a failure, as some models refuse it."""
    failed = result.get("is_error")
    text, files = split(result, NO_MEDIA if failed else MEDIA)
    names = (f"document {stand_in_id(call.id)} {number}" for number in numbers(1))
    content = [_block(part, names) for part in with_text(text, files)] or [{"text": "(empty)"}]
    return {
        "toolResult": without_nulls({"toolUseId": call.id, "content": content, "status": "error" if failed else None})
    }


def _block(part: Part, names: Iterator[str]) -> JsonObject:
    """A document's name must be plain and unique in the conversation, which a file's name need not be."""
    if isinstance(part, str):
        return {"text": part}
    source = {"bytes": b64decode(part["data"])}
    format = _DOCUMENTS.get(part["media_type"])
    if format:
        return {"document": {"format": format, "name": next(names), "source": source}}
    return {"image": {"format": part["media_type"].removeprefix("image/"), "source": source}}


class Stream:
    def __init__(self) -> None:
        self._events: defaultdict[int, list[JsonObject]] = defaultdict(list)
        self._fields: JsonObject = {"stopReason": None}

    @property
    def ended(self) -> bool:
        return bool(self._fields["stopReason"])

    def add(self, chunk: JsonObject) -> list[Piece]:
        for kind, event in chunk.items():
            if kind.endswith("Exception"):
                raise reported(event, kind)
            if kind in ("messageStop", "metadata"):
                self._fields.update(event)
            elif kind in ("contentBlockStart", "contentBlockDelta"):
                piece = event.get("delta") or event.get("start") or {}
                self._events[event.get("contentBlockIndex", 0)].append(piece)
                return [*reasoning(piece.get("reasoningContent", {}).get("text")), piece.get("text", "")]
            elif kind == "contentBlockStop":
                pieces = self._events.get(event.get("contentBlockIndex", 0))
                if pieces and pieces[0].get("toolUse", {}).get("type") == "server_tool_use":
                    call = _whole(pieces)["toolUse"]
                    return [provider_tool(call.get("name"), call["input"])]
        return []

    def response(self) -> JsonObject:
        blocks = [_whole(pieces) for pieces in self._events.values()]
        if blocks and not self.ended and "reasoningContent" in blocks[-1]:
            blocks.pop()  # Half a thought has no signature, and would be refused.
        return {**self._fields, "output": {"message": {"role": "assistant", "content": blocks}}}


def _whole(pieces: list[JsonObject]) -> JsonObject:
    def of(kind: str, within: list[JsonObject] = pieces) -> list[Any]:
        return [piece[kind] for piece in within if kind in piece]

    call = of("toolUse")
    if call:
        return {"toolUse": {**call[0], "input": streamed_input(of("input", call))}}
    result = of("toolResult")  # Of a tool that the service ran.
    if result:
        return {"toolResult": {**result[0], "content": [part for parts in result[1:] for part in parts]}}
    thoughts = of("reasoningContent")
    if not thoughts:
        return {"text": "".join(of("text"))}
    redacted = of("redactedContent", thoughts)
    if redacted:
        return {"reasoningContent": {"redactedContent": b"".join(redacted)}}
    signature = "".join(of("signature", thoughts)) or None
    thought = without_nulls({"text": "".join(of("text", thoughts)), "signature": signature})
    return {"reasoningContent": {"reasoningText": thought}}
