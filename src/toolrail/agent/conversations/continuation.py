"""What a `history=` tells a new run of the runs before it.

A history is only messages, which the user may have stored, converted or made up. Nothing is read out of their text.
Each call in them is looked up among the records, and those say which conversation this is, whether the user is still
waiting for an answer, and what became of each write.
"""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from toolrail.agent.builtin_tools import final_answer
from toolrail.agent.builtin_tools.tool_catalog import ToolCatalog
from toolrail.agent.context_window.note import answered_calls
from toolrail.agent.conversations import failures, unrecorded
from toolrail.agent.state import storage
from toolrail.agent.state.run_state import is_stand_in
from toolrail.errors import NotFoundError
from toolrail.execution.context import RunContext
from toolrail.execution.identity import changed_dependency
from toolrail.journal.interface import Store
from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallRecord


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
    if record is None or record.scope is None:
        return _place_of_failed_retry(messages, context)
    if is_answered:
        return record.scope, exchange_left_open(context.store, record.scope, messages[:-1])
    return record.scope, record.exchange


def _place_of_failed_retry(messages: Sequence[Any], context: RunContext) -> tuple[str | None, str | None]:
    """A plain retry that fails before it makes a call has no record to show which exchange it had joined."""
    failed_at = max((position for position, each in enumerate(messages) if _failed_runs([each])), default=None)
    if failed_at is not None and _last_answer(context.store, messages) < failed_at:
        with suppress(NotFoundError):
            start = storage.load_state(context.store, messages[failed_at]["failed_run"]).start
            is_same_caller = (start.caller, start.tenant) == (context.caller, context.tenant)
            if is_same_caller and not changed_dependency(start.pinned, context.pinned):
                return start.scope, start.exchange
    return None, None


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


def exchange_left_open(store: Store, scope: str, past: Sequence[Any]) -> str | None:
    """Give the scope's latest exchange, if it began after these same messages and has not ended in an answer.

    A program that keeps a run only if it returns sends its message again from the run before. It blocks.
    """
    call = store.latest_in_scope(scope)
    run = store.run(call.run_id) if call and call.run_id else None
    if call is None or run is None or run.status == "completed" or failures.is_closed(store, str(call.exchange)):
        return None
    with suppress(NotFoundError):
        first = storage.load_state(store, str(call.exchange))
        if first.messages[: first.task] == past:
            return first.id
    return None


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
    records: Sequence[CallRecord] = ()
    if last and last.exchange and not is_answered:
        records = context.store.calls(scope=last.scope, exchange=last.exchange)
    for run_id in {*_failed_runs(messages), *(record.run_id for record in records if record.run_id)}:
        run = context.store.run(run_id)
        if run and run.status in ("failed", "paused") and (run.caller, run.tenant) == (context.caller, context.tenant):
            runs.setdefault(run_id, [])
    return runs


def recall_writes(messages: Sequence[Any], catalog: ToolCatalog, context: RunContext) -> list[CallRecord]:
    """List the writes of a history that have no record in the run's scope. It blocks.

    Some have records elsewhere. Others have none, and are taken as the history has them.
    """
    calls = find_past_calls(context.store, messages, catalog)
    named = context.store.calls_by_key({key for call in calls for key in call.doubts})
    found = {key: record for key, record in named.items() if _is_own(record, context)}
    answered_at = _last_answer(context.store, messages)
    inner = unrecorded.inner_writes(messages)
    made_up: list[CallRecord] = []
    for call in calls:
        record = call.own_record(context)
        if record:
            found[record.key] = record
        elif not any(key in found for key in call.doubts):
            own = unrecorded.own_write(call.entry["function"], messages[call.position], catalog)
            exchange = context.exchange if call.position > answered_at else None
            place: dict[str, Any] = {"caller": context.caller, "tenant": context.tenant, "request_digest": call.digest}
            made_up += (each._replace(exchange=exchange, **place) for each in (*own, *inner.get(call.digest, ())))
    elsewhere = [record for record in found.values() if record.scope != context.scope]
    return [*unrecorded.in_order(made_up), *elsewhere]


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
