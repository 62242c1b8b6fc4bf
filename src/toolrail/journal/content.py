"""What in the journal is content, written by a user, a model or a tool: how to find a text in it, and how to blank it.

Blanking names what stays, and searching names what is skipped. So a field that is added to a step or a result later is
searched and erased, unless somebody decides otherwise here.
"""

import json
import re
import unicodedata
from base64 import b64decode
from collections.abc import Callable, Iterator
from typing import Any

from toolrail.journal.records import CallRecord
from toolrail.journal.subjects import Subject
from toolrail.spec import JsonObject
from toolrail.utils.decoding import CODE_PAGES, decode

ERASED = "[erased]"

_SUCCEEDED = "This call succeeded, and does not run again. Its result has been erased."
_FAILED = "This call ended with an error, and does not run again. The error's text has been erased."

_RESULT_KEEPS = ("id", "name", "seconds", "usage", "charges", "in_doubt", "filtered_by", "is_edited", "was_overruled")
_ERROR_KEEPS = ("type", "outcome_unknown", "reference", "denied")
_EVENT_KEEPS = ("error", "under")
_STEP_KEEPS = (
    *("type", "at", "caller", "tenant", "origin", "previous", "conversation", "scope", "exchange", "allowed_tools"),
    *("stop", "usage", "copies", "source", "reason", "status", "charges", "discarded"),
    *("max_iterations", "token_budget", "cost_budget"),
)

_NOT_CONTENT = frozenset(
    {
        *_STEP_KEEPS,
        *_RESULT_KEEPS,
        *_ERROR_KEEPS,
        "under",
        "some_tools",
        "deps",
        "pinned",
        "answered",
        "key",
        "call_key",
    }
    | {"run_id", "tool_call_id", "failed_run", "role", "waits_for", "approved_by", "media_type", "signature"}
    | {"kept_in", "spellings", "process", "message_name", "spends_as"}
) - {"name", "reason"}  # A file has a name, and a denial a reason.
_USERS_JSON = ("arguments", "before", "output", "input", "args")
"""Under these, names and numbers are content too."""

_ESCAPES = re.compile(r'(?:\\(?:u[0-9a-fA-F]{4}|["\\/bfnrt]))+')
_DATA_URL = re.compile(r"data:([^,]*);base64,([A-Za-z0-9+/=]*)")
_NESTING = 4
"""A script in a call's arguments may hold JSON, and each level escapes the one inside it again."""


def blank_record(record: CallRecord) -> CallRecord:
    """Take the content out of a call's record. Its identity stays, so an identical call is still known for one."""
    subject = record.subject
    identities: JsonObject = {"identity": subject.identity, "edited_identity": subject.edited_identity}
    return record._replace(
        subject=Subject(definition=subject.definition, is_erased=True, **identities),
        terms=record.terms and record.terms._replace(summary="", note="", unknown=()),
        verdicts=[verdict._replace(reason=verdict.reason and ERASED) for verdict in record.verdicts],
        result=record.result and blank_result(record.result),
        answer=None,
        progress=record.progress and dict.fromkeys(record.progress),
    )


def blank_result(result: JsonObject) -> JsonObject:
    """Reduce a stored result to how it ended. A sentence that says whether it succeeded stands for its output."""
    error = result["error"]
    if error:
        error = _only(error, _ERROR_KEEPS) | {"message": _FAILED, "recoverable": False, "retry_after": None}
    empty: JsonObject = {"arguments": {}, "is_json": False, "repairs": [], "media": []}
    return _only(result, _RESULT_KEEPS) | empty | {"content": _FAILED if error else _SUCCEEDED, "error": error}


def blank_step(step: JsonObject) -> JsonObject:
    """Take the content out of a run's stored step. What is left still loads, and has the same tokens and tool names."""
    kept = _only(step, _STEP_KEEPS)
    match step["type"]:
        case "start":
            return kept | {"messages": [{"role": "user", "content": ERASED}], "system_prompt": None, "is_erased": True}
        case "turn":
            calls = [{"id": call["id"], "name": call["name"], "arguments": "{}"} for call in step["calls"]]
            return kept | {"message": _blank_turn(step["message"]), "calls": calls}
        case "results":
            return kept | {"results": {place: blank_result(result) for place, result in step["results"].items()}}
        case "nudge":
            return kept | {"text": ERASED}
        case "halt":
            kind_of_failure = step["output"] if step["status"] == "failed" else ""
            return kept | {"output": ERASED if step["status"] == "completed" else kind_of_failure, "pending": []}
        case "compaction":
            return kept | {"cut": []}
    return kept


def blank_event(body: str) -> str:
    """Take the content out of an event's body. Checkpoints hold a digest of this text, so it must never change."""
    details = json.loads(body)["details"]
    facts = {name: value for name, value in details.items() if name in _EVENT_KEEPS or isinstance(value, int | float)}
    return json.dumps({"arguments": {}, "details": facts | {"erased": True}})


def content_of(record: CallRecord) -> list[Any]:
    """List the parts of a call's record that a `Finder` should look at."""
    subject, terms = record.subject, record.terms
    arguments = {"arguments": [subject.sent, subject.edits, subject.arguments, subject.shown]}
    request = [terms.summary, terms.note] if terms else []
    ending = (record.progress or {}).get("ending")
    return [arguments, request, [verdict.reason for verdict in record.verdicts], record.result, record.answer, ending]


class Finder:
    """Looks for a text in stored content, in any case and however it is escaped, and in files that are text."""

    def __init__(self, text: str, read_long_text: Callable[[str], str]) -> None:
        self._wanted, self._read_long_text = _folded(text.strip()), read_long_text

    def is_in(self, stored: Any) -> bool:
        spellings = (spelling for text in self._texts(stored) for spelling in _unescaped(text))
        return any(self._wanted in _folded(spelling) for spelling in spellings)

    def _texts(self, value: Any) -> Iterator[str]:
        value = self._restored(value)
        if isinstance(value, str):
            file = _DATA_URL.fullmatch(value)
            yield from _texts_of_file(*file.groups()) if file else [value]
        elif isinstance(value, list):
            for item in value:
                yield from self._texts(item)
        elif isinstance(value, dict):
            for name, item in value.items():
                if name == "data" and "media_type" in value:
                    yield from _texts_of_file(value["media_type"], self._restored(item))
                elif name in _USERS_JSON:
                    yield json.dumps(item, ensure_ascii=False)
                elif name not in _NOT_CONTENT:
                    yield from self._texts(item)

    def _restored(self, value: Any) -> Any:
        is_reference = isinstance(value, dict) and value.keys() == {"id", "length"}
        return self._read_long_text(str(value["id"])) if is_reference else value


def _blank_turn(message: JsonObject) -> JsonObject:
    blank = {"role": "assistant", "content": message["content"] and ERASED}
    entries = [
        {"id": entry["id"], "type": "function", "function": {"name": entry["function"]["name"], "arguments": "{}"}}
        for entry in message.get("tool_calls", ())
    ]
    return blank | {"tool_calls": entries} if entries else blank


def _only(body: JsonObject, names: tuple[str, ...]) -> JsonObject:
    return {name: value for name, value in body.items() if name in names}


def _texts_of_file(media_type: str, encoded: str) -> Iterator[str]:
    if media_type.startswith("image/"):  # A short text turns up in any large picture by chance.
        return
    try:
        data = b64decode(encoded)
    except (ValueError, TypeError):  # It only looks like a file.
        yield str(encoded)
        return
    decoded = decode(data, media_type)
    yield data.decode(errors="replace")
    if decoded:
        yield decoded.text
    if decoded and decoded.caveat:  # A wrong guess must not save a name from erasure.
        yield from (data.decode(page, errors="replace") for page in CODE_PAGES)


def _unescaped(text: str) -> Iterator[str]:
    yield text
    for _ in range(_NESTING):
        text, count = _ESCAPES.subn(lambda match: json.loads(f'"{match[0]}"'), text)
        if not count:
            return
        yield text


def _folded(text: str) -> str:
    return unicodedata.normalize("NFC", text.casefold())
