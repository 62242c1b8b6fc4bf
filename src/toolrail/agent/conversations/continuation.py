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
from toolrail.agent.conversations import inner_writes
from toolrail.agent.state.run_state import is_stand_in
from toolrail.calls import ToolCall, ToolResult
from toolrail.errors import ToolError
from toolrail.execution.context import RunContext
from toolrail.formats.attachments import text_of
from toolrail.journal.interface import Store
from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallRecord, Claim, Subject
from toolrail.journal.serialization import dump_result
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

    def own_record(self, context: RunContext) -> CallRecord | None:
        """Choose, among the records that are this user's, the one that the message names, or else the latest."""
        own = [record for record in self.records if _is_own(record, context)]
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
    calls: Sequence[PastCall], messages: Sequence[Any], context: RunContext
) -> tuple[str | None, str | None]:
    """Give the scope that a history belongs to, and the exchange in which its user has had no answer, if any."""
    record, is_answered = _last_recorded(calls, messages, context)
    if record and record.scope and record.run_id and is_answered:
        return record.scope, exchange_left_open(context.store, record.scope, record.run_id)
    return (record.scope, None if is_answered else record.exchange) if record else (None, None)


def _last_recorded(
    calls: Sequence[PastCall], messages: Sequence[Any], context: RunContext
) -> tuple[CallRecord | None, bool]:
    """Give the record of a history's last call that has one, and whether the user has had an answer since."""
    for call in reversed(calls):
        record = call.own_record(context)
        if record:
            run = context.store.run(record.run_id or "")
            cut_short_at = call.position if run and run.status != "completed" else None
            return record, call.position < _last_answer(context.store, messages, cut_short_at)
    return None, True


def exchange_left_open(store: Store, scope: str, run_id: str) -> str | None:
    """Give the exchange of a later run than this one, if that made the scope's latest call and did not complete.

    A program that keeps a run only if it returns sends its message again from the run before. It blocks.
    """
    records = [record for record in store.calls(scope=scope) if record.run_id and not record.is_undo]
    if not records or records[-1].run_id == run_id:
        return None
    known, later = store.run(run_id), store.run(str(records[-1].run_id))
    is_open = known and later and later.created > known.created and later.status != "completed"
    return records[-1].exchange if is_open else None


def runs_to_retire(calls: Sequence[PastCall], messages: Sequence[Any], context: RunContext) -> dict[str, list[int]]:
    """Name the runs that a history moves on from, and which could otherwise go on beside its new run. It blocks.

    With each come the positions of the messages that only stand in for its results.
    """
    runs: dict[str, list[int]] = {}
    for run_id in {run_id for call in calls for run_id in call.run_ids()}:
        stand_ins = [call.position for call in calls if is_stand_in(messages[call.position], run_id)]
        if stand_ins:
            runs[run_id] = stand_ins
    last, is_answered = _last_recorded(calls, messages, context)
    # A run of the same exchange has had the same wish, as when a message is sent twice.
    is_open = last and last.exchange and not is_answered
    records = context.store.calls(scope=last.scope, exchange=last.exchange) if last and is_open else []
    for run_id in {*_failed_runs(messages), *(record.run_id for record in records if record.run_id)}:
        run = context.store.run(run_id)
        if run and run.status in ("failed", "paused") and (run.caller, run.tenant) == (context.caller, context.tenant):
            runs.setdefault(run_id, [])
    return runs


def recall_writes(messages: Sequence[Any], catalog: ToolCatalog, context: RunContext) -> list[CallRecord]:
    """List the writes of a history that have no record in the run's scope. It blocks.

    Some have records elsewhere. Others have none, as when there is no journal and the history comes from another
    process. Those are taken as the history has them.
    """
    calls = find_past_calls(context.store, messages, catalog)
    named = context.store.calls_by_key({key for call in calls for key in call.doubts})
    found = {key: record for key, record in named.items() if _is_own(record, context)}
    answered_at = _last_answer(context.store, messages)
    unrecorded: list[CallRecord] = []
    for call in calls:
        record = call.own_record(context)
        if record:
            found[record.key] = record
        elif not any(key in found for key in call.doubts):
            exchange = context.exchange if call.position > answered_at else None
            records = _as_the_history_has_it(call, messages[call.position], catalog, context)
            unrecorded += (record._replace(exchange=exchange) for record in records)
    for position, message in enumerate(messages):
        exchange = context.exchange if position > answered_at else None
        unrecorded += (record._replace(exchange=exchange) for record in inner_writes.recall(message, context))
    elsewhere = [record for record in found.values() if record.scope != context.scope]
    return [*_without_resolved_doubts(unrecorded), *elsewhere]


def _as_the_history_has_it(
    call: PastCall, message: Mapping[str, Any], catalog: ToolCatalog, context: RunContext
) -> list[CallRecord]:
    """Make up a record for a write that succeeded or is in doubt. It is never stored."""
    function = call.entry["function"]
    route = catalog.route(ToolCall("", function["name"], function["arguments"]))
    if route.tool.is_read or (message.get("is_error") and not call.doubts):
        return []
    try:
        sent = parse_arguments(route.request.arguments, [])
    except ToolError:
        return []
    name = route.tool.name if route.tool.is_known else route.request.name
    text = text_of(message["content"])
    record = CallRecord(
        CallKey(f"history:{call.position}"),
        name,
        caller=context.caller,
        tenant=context.tenant,
        subject=Subject(sent, arguments=sent, shown=route.tool.validator.masked(sent)),
        request_digest=call.digest,
        state="unknown" if call.doubts else "done",
        claim=Claim("", "", None, sequence=1),
        is_charged=True,
        result=dump_result(ToolResult("", name, output=text, content=text)),
    )
    return [record]


def _without_resolved_doubts(records: Sequence[CallRecord]) -> Iterable[CallRecord]:
    """Leave out a write in doubt if the same call later got a result, since that said how it had ended."""
    for position, record in enumerate(records):
        later = records[position + 1 :] if record.is_unsettled else ()
        if not any(each.has_succeeded and (each.name, each.subject) == (record.name, record.subject) for each in later):
            yield record


def _failed_runs(messages: Sequence[Any]) -> set[str]:
    return {message["failed_run"] for message in messages if isinstance(message.get("failed_run"), str)}


def _doubts_in(message: Mapping[str, Any]) -> list[CallKey]:
    return [CallKey(key) for key in message.get("in_doubt", ()) if isinstance(key, str)]


def _is_own(record: CallRecord, context: RunContext) -> bool:
    """Some programs tell their users apart only by a dependency."""
    identity = record.subject.identity
    is_for_another = identity and any(
        context.pinned.get(name, each) != each for name, each in identity.deps.items() if each
    )
    return (record.caller, record.tenant) == (context.caller, context.tenant) and not is_for_another


def _last_answer(store: Store, messages: Sequence[Any], cut_short_at: int | None = None) -> int:
    """Give the position of the model's last answer, or -1. Whatever a run said that did not complete is no answer.

    Such a run's messages name it, unless they have been stored in a provider's format. `cut_short_at` is a position in
    one that the records know of.
    """
    named = {id: store.run(id) for id in _failed_runs(messages)}
    unfinished = [id for id, run in named.items() if not (run and run.status == "completed")]  # It may have resumed.
    last, is_cut_short = -1, False
    for position, message in enumerate(messages):
        if message["role"] == "user":
            is_cut_short = message.get("failed_run") in unfinished
        is_cut_short |= position == cut_short_at
        if message["role"] == "assistant" and not is_cut_short:
            names = [entry["function"]["name"] for entry in message.get("tool_calls", ())]
            is_accepted = names == [final_answer.NAME] and not messages[position + 1].get("is_error")
            last = position if is_accepted or not names else last
    return last
