"""What a `history=` tells a new run of the runs before it.

A history is only messages, which the user may have stored, converted or made up. Nothing is read out of their text.
Each call in them is looked up among the records, and those say which conversation this is, whether the user is still
waiting for an answer, and what became of each write.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from toolrail.agent.builtin_tools import final_answer
from toolrail.agent.builtin_tools.tool_catalog import ToolCatalog
from toolrail.agent.context_window.note import answered_calls
from toolrail.calls import ToolCall
from toolrail.errors import ToolError
from toolrail.execution.context import RunContext
from toolrail.journal.interface import Store
from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallRecord, Claim, Subject
from toolrail.schema.validation.parse import parse_arguments


@dataclass(frozen=True, slots=True)
class PastCall:
    """A call in a history."""

    position: int
    """Where its result is."""
    entry: Mapping[str, Any]
    """The call, as the assistant's message has it."""
    digest: str
    doubts: Sequence[CallKey]
    """The keys of the writes in doubt that its result carries."""
    records: Sequence[CallRecord]
    """The records that may be its own, oldest first. They may be anybody's."""

    def own_record(self, owner: tuple[str | None, str | None]) -> CallRecord | None:
        """Choose the record of this caller and tenant that the message names, or else the latest."""
        own = [record for record in self.records if (record.caller, record.tenant) == owner]
        named = [record for record in own if record.key in self.doubts]
        return (named or own)[-1] if own else None

    def run_ids(self) -> set[str]:
        """Name the runs that it may be from."""
        return {*(record.run_id for record in self.records if record.run_id), *(key.run() for key in self.doubts)}


def find_past_calls(store: Store, messages: Sequence[Any], catalog: ToolCatalog) -> list[PastCall]:
    """Look up the calls of a history. It blocks."""
    calls = [(position, entry, catalog.digest_of(entry)) for position, _, entry in answered_calls(messages)]
    by_digest: dict[str | None, list[CallRecord]] = {}
    for record in store.calls_by_request({digest for _, _, digest in calls}):
        by_digest.setdefault(record.request_digest, []).append(record)
    return [
        PastCall(position, entry, digest, _doubts_in(messages[position]), by_digest.get(digest, ()))
        for position, entry, digest in calls
    ]


def place_after(
    calls: Sequence[PastCall], messages: Sequence[Any], owner: tuple[str | None, str | None]
) -> tuple[str | None, str | None]:
    """Give the scope that a history belongs to, and its exchange if the user has had no answer since its last call."""
    for call in reversed(calls):
        record = call.own_record(owner)
        if record:
            is_answered = any(map(_is_answer, messages[call.position :]))
            return record.scope, None if is_answered else record.exchange
    return None, None


def recall_writes(messages: Sequence[Any], catalog: ToolCatalog, context: RunContext) -> list[CallRecord]:
    """List the writes of a history that have no record in the run's scope. It blocks.

    Some have records elsewhere. Others have none, as when there is no journal and the history comes from another
    process. Those are taken as the history has them.
    """
    store, owner = context.store, (context.caller, context.tenant)
    calls = find_past_calls(store, messages, catalog)
    named = store.calls_by_key({key for call in calls for key in call.doubts})
    found = {key: record for key, record in named.items() if (record.caller, record.tenant) == owner}
    unrecorded: list[CallRecord] = []
    for call in calls:
        record = call.own_record(owner)
        if record:
            found[record.key] = record
        elif not any(key in found for key in call.doubts):
            unrecorded += _as_the_history_has_it(call, messages[call.position], catalog, context)
    elsewhere = [record for record in found.values() if record.scope != context.scope]
    return [*_without_resolved_doubts(unrecorded), *elsewhere]


def _as_the_history_has_it(
    call: PastCall, message: Mapping[str, Any], catalog: ToolCatalog, context: RunContext
) -> list[CallRecord]:
    """Make up a record for a write that succeeded or is in doubt. It is never stored, and belongs to no exchange."""
    function = call.entry["function"]
    route = catalog.route(ToolCall("", function["name"], function["arguments"]))
    if route.tool.is_read or (message.get("is_error") and not call.doubts):
        return []
    try:
        sent = parse_arguments(route.request.arguments, [])
    except ToolError:
        return []
    subject = Subject(sent, arguments=sent, shown=route.tool.validator.masked(sent))
    name = route.tool.name if route.tool.is_known else route.request.name
    record = CallRecord(CallKey(f"history:{call.position}"), name, None, context.caller, context.tenant)
    state: Any = "unknown" if call.doubts else "done"
    facts = {"claim": Claim("", "", None, 1), "is_charged": True, "request_digest": call.digest}
    return [record._replace(subject=subject, state=state, **facts)]  # type: ignore[arg-type]


def _without_resolved_doubts(records: Sequence[CallRecord]) -> Iterable[CallRecord]:
    """Leave out a write in doubt if the same call later got a result, since that said how it had ended."""
    for position, record in enumerate(records):
        later = records[position + 1 :] if record.is_unsettled else ()
        if not any(each.has_succeeded and (each.name, each.subject) == (record.name, record.subject) for each in later):
            yield record


def _doubts_in(message: Mapping[str, Any]) -> list[CallKey]:
    return [CallKey(key) for key in message.get("in_doubt", ()) if isinstance(key, str)]


def _is_answer(message: Mapping[str, Any]) -> bool:
    names = [entry["function"]["name"] for entry in message.get("tool_calls", ())]
    return message["role"] == "assistant" and names in ([], [final_answer.NAME])
