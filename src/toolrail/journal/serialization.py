"""The stored form of records and results. A change here needs a migration."""

import json
from base64 import b64decode
from collections.abc import Iterable, Mapping
from dataclasses import replace
from decimal import Decimal
from typing import Any

from toolrail.calls import PendingCall, ResultDetails, ToolResult
from toolrail.errors import Denied, ToolError
from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallRecord, Charge, Claim, Terms, Verdict
from toolrail.journal.subjects import Identity, Subject
from toolrail.media import File, Image
from toolrail.rendering import as_plain, clip
from toolrail.rendering.types import types_in
from toolrail.spec import JsonObject
from toolrail.transcript import NO_USAGE, Attachment, RequestCharge, Source, Usage

MAX_STORED = 8_000_000
"""The most characters that are stored of a result's text."""
_MAX_FILE = 50_000_000 * 4 // 3
"""A file of more than 50 MB, in base64, is not stored with its result. No provider is sent one."""


FIXED_COLUMNS = ("run_id", "caller", "tenant", "batch", "parent", "scope", "exchange", "request_digest", "created")
CHANGING_COLUMNS = ("state", "expires_at", "ordinal", "standing", "version", "updated")
_COLUMNS = ("name", *FIXED_COLUMNS, *CHANGING_COLUMNS)
_IN_BODY = [name for name in CallRecord._fields if name not in ("key", "doubted", *_COLUMNS)]


def dump_record(record: CallRecord) -> JsonObject:
    """Give the part of a record that has no column of its own. Named tuples become lists."""
    body = {name: getattr(record, name) for name in _IN_BODY}
    subject = record.subject
    # Most often all three forms of the arguments are the same, and they may be large.
    body["subject"] = subject._asdict() | {
        "arguments": None if subject.arguments is subject.sent else subject.arguments,
        "shown": None if subject.shown is subject.arguments else subject.shown,
    }
    body["charges"] = list(map(dump_budget_charge, record.charges))
    return body


def load_record(row: Mapping[Any, Any], body: JsonObject) -> CallRecord:
    fields = {name: row[name] for name in _COLUMNS} | body
    fields["subject"] = _load_subject(body["subject"])
    fields["terms"] = body["terms"] and Terms(*body["terms"])
    fields["verdicts"] = [Verdict(*verdict) for verdict in body["verdicts"]]
    fields["claim"] = body["claim"] and Claim(*body["claim"])
    fields["charges"] = list(map(load_budget_charge, body["charges"]))
    return CallRecord(CallKey(row["key"]), doubted=bool(row["doubted"]), **fields)


def _load_subject(body: JsonObject) -> Subject:
    arguments = body["sent"] if body["arguments"] is None else body["arguments"]
    shown = arguments if body["shown"] is None else body["shown"]
    identities = {name: Identity(*body[name]) for name in ("identity", "edited_identity") if body.get(name)}
    fields: JsonObject = {**body, **identities, "arguments": arguments, "shown": shown}
    return Subject(**fields)


def dump_budget_charge(charge: Charge) -> list[Any]:
    return [str(field) if isinstance(field, Decimal) else field for field in charge]


def load_budget_charge(body: list[Any]) -> Charge:
    account, amount, limit, *rest = body
    return Charge(account, Decimal(amount), Decimal(limit), *rest)


def dump_result(result: ToolResult) -> JsonObject:
    """Give a result's stored form. It holds the text alone, so never what middleware took out of that."""
    details = result.details
    body = {
        "id": result.tool_call_id,
        "name": result.name,
        "arguments": as_plain(result.arguments),
        "content": clip(result.content, MAX_STORED),
        "is_json": _is_json(result),
        "error": result.error and _dump_error(result.error),
        "repairs": list(result.repairs),
        "media": [file for file in result.history_entry().get("media", ()) if len(file["data"]) <= _MAX_FILE],
        "seconds": result.seconds,
        "usage": dump_usage(result.usage),
    }
    rare: JsonObject = {
        "whole": details.whole and clip(details.whole, MAX_STORED),
        "notes": details.notes,
        "in_doubt": details.in_doubt,
        "filtered_by": details.filtered_by,
        "redacted": details.redacted,
        "is_edited": details.is_edited,
        "was_overruled": details.was_overruled,
        "types": details.types,
        "exposed_by": details.exposed_by,
        "spellings": details.spellings,
        "charges": list(map(dump_charge, details.charges)),
    }
    return body | {name: value for name, value in rare.items() if value}


def load_result(body: JsonObject) -> ToolResult:
    """Read a stored result. `arguments` and `output` come back in JSON's types."""
    media = load_files(body["media"])
    error = body["error"] and _load_error(body["error"])
    details = ResultDetails(
        body.get("whole"),
        body.get("whole_id"),
        whole_length=body.get("whole_length", 0),
        notes=body.get("notes", ()),
        in_doubt=body.get("in_doubt", ()),
        filtered_by=body.get("filtered_by", ()),
        redacted=body.get("redacted", ()),
        is_edited=body.get("is_edited", False),
        was_overruled=body.get("was_overruled", False),
        is_json=body.get("is_json", False),
        types=body.get("types"),
        exposed_by=body.get("exposed_by", ""),
        spellings=body.get("spellings", ()),
        charges=tuple(map(load_charge, body.get("charges", ()))),
    )
    if "output" in body:  # As format 1 wrote it.
        output = body["output"]
    else:
        output = None if error else output_of(details.whole or body["content"], body["is_json"])
    fields = body["id"], body["name"], body["arguments"], output, body["content"], error, body["repairs"], media
    return ToolResult(*fields, body["seconds"], usage=load_usage(body["usage"]), details=details)


def load_files(attachments: Iterable[Attachment]) -> list[File]:
    return [
        (Image if file["media_type"].startswith("image/") else File)(
            b64decode(file["data"]), file["media_type"], file["name"]
        )
        for file in attachments
    ]


def shared_output(result: ToolResult) -> Any:
    """Give the output as others may see it: without what middleware has taken out of `content`."""
    if result.error or not result.details.hides_output:
        return None if result.error else result.output
    return output_of(result.details.whole or result.content, not isinstance(result.output, str))


def stored_output(result: ToolResult) -> Any:
    """Give a successful result's output as it will be once it has been stored and loaded."""
    return output_of(result.details.whole or result.content, _is_json(result))


def with_types(result: ToolResult) -> ToolResult:
    """Note where the output has values that JSON writes as text, so that a script gets the same on a replay."""
    if result.error or result.details.types is not None or type(result.output) in (str, int, float, bool):
        return result
    types = types_in(result.output, stored_output(result))
    return replace(result, details=result.details._replace(types=types))


def _is_json(result: ToolResult) -> bool:
    return result.details.is_json or not isinstance(result.output, str | File)


def dump_usage(usage: Usage) -> JsonObject:
    return {
        "input_tokens": usage.input_tokens,
        "output_tokens": usage.output_tokens,
        "cached_tokens": usage.cached_tokens,
        "reasoning_tokens": usage.reasoning_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
    }


def load_usage(body: JsonObject) -> Usage:
    return Usage(**body) if any(body.values()) else NO_USAGE


def dump_charge(charge: RequestCharge) -> JsonObject:
    return {"source": charge.source, "usage": dump_usage(charge.usage)}


def load_charge(body: JsonObject) -> RequestCharge:
    return RequestCharge(Source(*body["source"]) if body.get("source") else None, load_usage(body["usage"]))


def dump_pending(pending: PendingCall) -> JsonObject:
    return {
        "key": pending.key,
        "name": pending.name,
        "arguments": as_plain(pending.arguments),
        "caller": pending.caller,
        "waits_for": pending.waits_for,
        "call_key": pending.call_key,
        "run_id": pending.run_id,
        "summary": pending.summary,
        "note": pending.note,
        "editable": list(pending.editable),
        "people": pending.people,
        "approved_by": list(pending.approved_by),
        "expires_at": pending.expires_at,
        "tenant": pending.tenant,
    }


def load_pending(body: JsonObject) -> PendingCall:
    """Read a pending call. What is empty may be left out, and format 1 wrote only the first five fields."""
    return PendingCall(
        body["key"],
        body.get("name", ""),
        body["arguments"],
        body.get("caller"),
        body["waits_for"],
        call_key=body.get("call_key") or str(CallKey.of_ticket(body["key"])),
        run_id=body.get("run_id"),
        summary=body.get("summary", ""),
        note=body.get("note", ""),
        editable=tuple(body.get("editable", ())),
        people=body.get("people", 1),
        approved_by=tuple(body.get("approved_by", ())),
        expires_at=body.get("expires_at"),
        tenant=body.get("tenant"),
    )


def output_of(text: str, is_json: bool) -> Any:
    try:
        return json.loads(text) if is_json else text
    except (ValueError, RecursionError):  # It was capped, or middleware rewrote it.
        return text


def _dump_error(error: ToolError) -> JsonObject:
    """Of an unexpected exception it holds only what the model saw."""
    return {
        "message": clip(str(error.message), MAX_STORED // 100),
        "type": error.type.value,
        "recoverable": error.recoverable,
        "retry_after": error.retry_after,
        "outcome_unknown": error.outcome_unknown,
        "reference": error.reference,
        "denied": isinstance(error, Denied),
        **({"advice": error.advice} if error.advice else {}),
    }


def _load_error(body: JsonObject) -> ToolError:
    error = (Denied if body["denied"] else ToolError)(
        body["message"],
        type=body["type"],
        recoverable=body["recoverable"],
        retry_after=body["retry_after"],
        outcome_unknown=body["outcome_unknown"],
    )
    error.reference = body["reference"]
    error.advice = body.get("advice", "")
    return error
