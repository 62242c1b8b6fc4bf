"""Gemini's generateContent API. We read camel or snake case, and write camel case, which SDK and service both take."""

import re
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Sequence
from enum import Enum
from functools import lru_cache
from typing import Any

from toolrail.errors import UsageError
from toolrail.formats.attachments import MB, PDF, Media, Part, parts_of, split
from toolrail.formats.fragments import last_snapshots
from toolrail.formats.history import TextTurn, WireCall, append_merged, turns
from toolrail.formats.wire import Piece, count, only_one, provider_tool, read_call, reasoning, stop_for, without_nulls
from toolrail.messages import Reply
from toolrail.spec import JsonObject, ToolSpec
from toolrail.transcript import Message, Native, ToolMessage, Usage

FORMAT = "gemini"
TOOL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.:-]{0,127}")
_CALL_ID = re.compile(r".+")
_IMAGES = frozenset({"image/png", "image/jpeg", "image/webp", "image/heic", "image/heif"})
MEDIA = Media(_IMAGES | {PDF}, image_bytes=14 * MB, document_bytes=14 * MB)
_SOURCES = ("groundingMetadata", "urlContextMetadata", "citationMetadata")
_READ = {"candidates", "usageMetadata", "promptFeedback", "modelVersion", "responseId"}
_FREE_FORM = {"args", "response", "partMetadata"}
FOREIGN_SIGNATURE = b64encode(b"skip_thought_signature_validator").decode()


def define(spec: ToolSpec, strict: bool) -> JsonObject:
    """Strictness is a mode of the whole request."""
    described = {"name": spec.name, "description": spec.description or None}
    return without_nulls({**described, "parametersJsonSchema": spec.parameters})


def read(response: JsonObject) -> Reply:
    response = _essentials(response)
    candidate = only_one(response.get("candidates", ()))
    parts = _parts(candidate)
    given = [part["functionCall"] for part in filter(_is_call, parts)]
    calls = [read_call(call.get("id"), call.get("name"), call.get("args")) for call in given]
    text = _text(parts)
    own = [_kept(part) for part in parts if part != {"text": ""} and part.keys() - {"thoughtSignature"}]
    native = None if own == _bare(text, 0) else Native(format=FORMAT, data=own)
    sources = {key: candidate[key] for key in _SOURCES if candidate.get(key)}
    if sources:
        native = Native(format=FORMAT, data=own, metadata=sources)
    reason = candidate.get("finishReason") or response.get("promptFeedback", {}).get("blockReason")
    stop = stop_for(reason) if candidate else "refusal"
    return Reply(text, calls, stop, _usage(response.get("usageMetadata", {})), native, reason)


def _essentials(response: JsonObject) -> JsonObject:
    fields: JsonObject = _as_json({key: value for key, value in response.items() if _camel(key) in _READ})
    return fields


def _as_json(value: Any) -> Any:
    """Restore what the service sent, from the SDK's snake case, nulls, enums and bytes."""
    if isinstance(value, dict):
        fields = {}
        for key, field in value.items():
            if field is not None:
                name = _camel(key)
                fields[name] = field if type(field) is str or name in _FREE_FORM else _as_json(field)
        return fields
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, bytes):
        return urlsafe_b64encode(value).decode()
    return value.value if isinstance(value, Enum) else value


@lru_cache(maxsize=1024)
def _camel(key: str) -> str:
    first, *rest = key.split("_")
    return first + "".join(map(str.capitalize, rest))


def _parts(candidate: JsonObject) -> list[JsonObject]:
    return list(candidate.get("content", {}).get("parts", ()))


def _text(parts: list[JsonObject]) -> str:
    return "".join(part.get("text", "") for part in parts if not part.get("thought"))


def _usage(usage: JsonObject) -> Usage:
    thoughts = count(usage, "thoughtsTokenCount")
    return Usage(
        count(usage, "promptTokenCount") + count(usage, "toolUsePromptTokenCount"),
        count(usage, "candidatesTokenCount") + thoughts,
        count(usage, "cachedContentTokenCount"),
        thoughts,
    )


def _kept(part: JsonObject) -> JsonObject:
    """Return a part as it is stored. A call keeps only its keys: the neutral message holds their values."""
    if not _is_call(part):
        return part
    call = part["functionCall"]
    came: JsonObject = {"id": "" if call.get("id") else None, "args": {} if "args" in call else None}
    return {**part, "functionCall": without_nulls({**call, **came}, "name")}


def encode(messages: Sequence[Message]) -> list[JsonObject]:
    contents: list[JsonObject] = []
    for turn in turns(messages, FORMAT, TOOL_NAME, _CALL_ID):
        if isinstance(turn, TextTurn):
            # Never merged into results: their content must hold one part for each call, and no more.
            said = [_part(part) for part in parts_of(turn.as_user, MEDIA)]
            if said:
                contents.append({"role": "user", "parts": said})
            continue
        parts = turn.blocks(_bare, _is_call, _fill)
        append_merged(contents, "model", parts, "parts")
        sent = zip(turn.calls, filter(_is_call, parts), strict=True)
        results = [_result(part["functionCall"], call.result) for call, part in sent if call.result]
        append_merged(contents, "user", results, "parts")
    return contents


def _bare(text: str, calls: int) -> list[JsonObject]:
    """The first call of a turn must be signed."""
    slot: JsonObject = {"functionCall": {"args": {}}}
    slots = [{**slot, "thoughtSignature": FOREIGN_SIGNATURE}, *[slot] * (calls - 1)] if calls else []
    return ([_part(text)] if text else []) + slots


def _is_call(part: JsonObject) -> bool:
    return "functionCall" in part


def _fill(part: JsonObject, call: WireCall) -> JsonObject:
    filled = {"name": call.name, **part["functionCall"]}
    if "id" in filled:
        filled["id"] = call.id
    if "args" in filled:
        filled["args"] = call.input
    return {**part, "functionCall": filled}


def _result(call: JsonObject, result: ToolMessage) -> JsonObject:
    text, files = split(result, MEDIA)
    response = {"id": call["id"]} if call.get("id") is not None else {}
    response |= {"name": call["name"], "response": {"error" if result.get("is_error") else "output": text}}
    if files:
        response["parts"] = [_part(file) for file in files]
    return {"functionResponse": response}


def _part(part: Part) -> JsonObject:
    if isinstance(part, str):
        return {"text": part}
    return {"inlineData": {"mimeType": part["media_type"], "data": part["data"]}}


class Stream:
    """Each chunk is a response of its own, and calls come whole."""

    def __init__(self) -> None:
        self._fields: JsonObject = {}
        self._runs: list[list[JsonObject]] = []
        self._candidate: JsonObject = {}

    @property
    def ended(self) -> bool:
        return "finishReason" in self._candidate or self._is_blocked

    @property
    def _is_blocked(self) -> bool:
        return bool(self._fields.get("promptFeedback", {}).get("blockReason"))

    def add(self, chunk: JsonObject) -> list[Piece]:
        chunk = _essentials(chunk)
        candidate: JsonObject = next((one for one in chunk.get("candidates", ()) if not one.get("index")), {})
        self._fields.update(without_nulls(chunk, "candidates"))
        self._candidate.update(without_nulls(candidate, "content"))
        parts = _parts(candidate)
        for part in parts:
            if not {"partialArgs", "willContinue"}.isdisjoint(part.get("functionCall", ())):
                raise UsageError("Calls streamed in pieces are not read. Switch off streamFunctionCallArguments.")
            if self._runs and _continues(self._runs[-1][-1], part):
                self._runs[-1].append(part)
            else:
                self._runs.append([part])
        return [piece for part in parts for piece in _pieces(part)]

    def response(self) -> JsonObject:
        if self._is_blocked:
            return dict(self._fields)
        parts = [{**run[0], "text": "".join(part["text"] for part in run)} if run[1:] else run[0] for run in self._runs]
        content = {"role": "model", "parts": last_snapshots(parts, _call_of)}
        candidate = {"finishReason": "FINISH_REASON_UNSPECIFIED", **self._candidate, "content": content}
        return {**self._fields, "candidates": [candidate]}


def _pieces(part: JsonObject) -> list[Piece]:
    match part:
        case {"toolCall": dict(call)}:
            return [provider_tool(str(call.get("toolType", "")).lower(), call.get("args"))]
        case {"executableCode": dict(code)}:
            return [provider_tool("code_execution", code)]
    return reasoning(part.get("text")) if part.get("thought") else [part.get("text", "")]


def _call_of(part: JsonObject) -> tuple[Any, Any, Any]:
    call = part.get("functionCall", {})
    return call.get("id"), call.get("name"), call.get("args")


def _continues(last: JsonObject, part: JsonObject) -> bool:
    """Only unsigned text is joined: a signature must go back on the very part that it came on."""
    return all("text" in piece and piece.keys() <= {"text", "thought"} for piece in (last, part)) and (
        last.get("thought") == part.get("thought")
    )
