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
    """Give the scope that a history belongs to, and its exchange if the user has had no answer since its last call."""
    for call in reversed(calls):
        record = call.own_record(context)
        if record:
            run = context.store.run(record.run_id or "")
            is_answered = _has_answer(messages[call.position :], is_cut_short=bool(run and run.status != "completed"))
            return record.scope, None if is_answered else record.exchange
    return None, None


def runs_to_retire(calls: Sequence[PastCall], messages: Sequence[Any], context: RunContext) -> dict[str, list[int]]:
    """Name the runs that a history moves on from, and which could otherwise go on beside its new run. It blocks.

    With each come the positions of the messages that only stand in for its results.
    """
    runs: dict[str, list[int]] = {}
    for run_id in {run_id for call in calls for run_id in call.run_ids()}:
        stand_ins = [call.position for call in calls if is_stand_in(messages[call.position], run_id)]
        if stand_ins:
            runs[run_id] = stand_ins
    scope, exchange = place_after(calls, messages, context)
    # A run of the same exchange has had the same wish, as when a message is sent twice.
    records = context.store.calls(scope=scope, exchange=exchange) if exchange else []
    failed = (message["failed_run"] for message in messages if isinstance(message.get("failed_run"), str))
    for run_id in {*failed, *(record.run_id for record in records if record.run_id)}:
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
    failures = (position for position, message in enumerate(messages) if "failed_run" in message)
    unanswered = next((at for at in failures if not _has_answer(messages[at:], is_cut_short=True)), len(messages))
    unrecorded: list[CallRecord] = []
    for call in calls:
        record = call.own_record(context)
        if record:
            found[record.key] = record
        elif not any(key in found for key in call.doubts):
            exchange = context.exchange if call.position > unanswered else None
            records = _as_the_history_has_it(call, messages[call.position], catalog, context)
            unrecorded += (record._replace(exchange=exchange) for record in records)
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


def _doubts_in(message: Mapping[str, Any]) -> list[CallKey]:
    return [CallKey(key) for key in message.get("in_doubt", ()) if isinstance(key, str)]


def _is_own(record: CallRecord, context: RunContext) -> bool:
    """Some programs tell their users apart only by a dependency."""
    identity = record.subject.identity
    is_for_another = identity and any(
        context.pinned.get(name, each) != each for name, each in identity.deps.items() if each
    )
    return (record.caller, record.tenant) == (context.caller, context.tenant) and not is_for_another


def _has_answer(messages: Sequence[Any], is_cut_short: bool) -> bool:
    """Tell whether the model has answered in these messages, which begin inside a run.

    If that run `is_cut_short`, whatever it last said was no answer, and only a later run's counts.
    """
    prompts = (position for position, message in enumerate(messages) if position and message["role"] == "user")
    start = next(prompts, len(messages)) if is_cut_short else 0
    for position, message in enumerate(messages[start:], start):
        names = [entry["function"]["name"] for entry in message.get("tool_calls", ())]
        is_accepted = names == [final_answer.NAME] and not messages[position + 1].get("is_error")
        if message["role"] == "assistant" and (is_accepted or not names):
            return True
    return False
