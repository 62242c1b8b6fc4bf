"""The writes of a history that have no record, as when there is no journal and each request has a new executor.

They are taken as the history has them, in records that are made up and never stored. A history has the model's own
calls, but not those that its scripts and inner agents made. So a run's prompt carries the identities of those. It
carries no arguments or results, which the model was never shown.
"""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from toolrail.agent.builtin_tools.tool_catalog import ToolCatalog
from toolrail.agent.state.run_state import RunState
from toolrail.calls import ResultDetails, ToolCall, ToolResult
from toolrail.errors import ToolError, UsageError
from toolrail.execution.writes import writes_among
from toolrail.formats.attachments import text_of
from toolrail.journal.interface import Store
from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallRecord, Claim
from toolrail.journal.serialization import dump_result
from toolrail.journal.subjects import Identity, Subject
from toolrail.schema.validation.parse import parse_arguments

_MADE = "It has been made. What it returned is not known."


def mark_inner_writes(messages: list[Any], state: RunState, store: Store) -> None:
    """Put on a run's prompt those of its inner writes that a later run must not repeat."""
    if state.status == "completed" and not store.calls(run_id=state.id, states=["unknown", "expired"]):
        return
    records = {str(record.key): record for record in store.calls(run_id=state.id)}
    claimed = sorted((each for each in records.values() if each.sequence), key=lambda each: each.sequence)
    entries = []
    for write in writes_among(store, claimed):
        record = records[write.key]
        outer = records.get(record.key.ancestor_under(state.id, 2), record)
        if outer is not record and record.claim and write.status != "undone":
            subject = record.subject
            identities = [list(each) if each else [] for each in (subject.identity, subject.edited_identity)]
            how = [record.tool_key, record.claim.safeguard, write.status == "made"]
            entries.append([outer.request_digest, record.name, *identities, *how])
    if entries:
        messages[state.task] = messages[state.task] | {"inner_writes": entries}


def inner_writes(messages: Sequence[Any]) -> dict[str, list[CallRecord]]:
    """Give the writes that a history's prompts carry, by the digest of the model's call that each was made under."""
    found: dict[str, list[CallRecord]] = {}
    try:
        for digest, *entry in (entry for message in messages for entry in message.get("inner_writes", ())):
            found.setdefault(digest, []).append(_inner_write(*entry))
    except (TypeError, ValueError) as error:
        raise UsageError("A message of history has an inner_writes that is not as run.messages gave it.") from error
    return found


def _inner_write(name: str, sent: list[Any], edited: list[Any], key: str, safeguard: str, is_made: bool) -> CallRecord:
    subject = Subject(identity=Identity(*sent) if sent else None, edited_identity=Identity(*edited) if edited else None)
    result = ToolResult("", name, content=_MADE, details=ResultDetails(redacted=[[]]))
    # Its key is the real one, so an idempotent call may be sent again under it.
    return _made_up(key, subject, result, is_made)._replace(claim=Claim("", "", None, safeguard=safeguard), version=1)


def own_write(function: Mapping[str, str], message: Mapping[str, Any], catalog: ToolCatalog) -> list[CallRecord]:
    """Give the record of one of the model's own calls, if it is a write that succeeded or is in doubt."""
    route = catalog.route(ToolCall("", function["name"], function["arguments"]))
    is_in_doubt = bool(message.get("in_doubt"))
    if route.tool.is_read or (message.get("is_error") and not is_in_doubt):
        return []
    try:
        sent = parse_arguments(route.request.arguments, [])
    except ToolError:
        return []
    name = route.tool.name if route.tool.is_known else route.request.name
    text = text_of(message["content"])
    subject = Subject(sent, arguments=sent, shown=route.tool.validator.masked(sent))
    result = ToolResult("", name, output=text, content=text)
    return [_made_up(f"history:{message['tool_call_id']}", subject, result, not is_in_doubt)]


def _made_up(key: str, subject: Subject, result: ToolResult, is_made: bool) -> CallRecord:
    return CallRecord(
        CallKey(key),
        result.name,
        subject=subject,
        state="done" if is_made else "unknown",
        claim=Claim("", "", None),
        is_charged=True,
        result=dump_result(result),
    )


def in_order(records: Sequence[CallRecord]) -> Iterable[CallRecord]:
    """Number these writes. Leave out one in doubt if the same call later got a result, which said how it had ended."""
    for number, record in enumerate(records, 1):
        later = records[number:] if record.is_unsettled else ()
        if not any(each.has_succeeded and (each.name, each.subject) == (record.name, record.subject) for each in later):
            assert record.claim
            yield record._replace(claim=record.claim._replace(sequence=number))
