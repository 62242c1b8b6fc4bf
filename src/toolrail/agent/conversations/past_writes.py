"""The writes and the denials of a run's conversation, as the model is to be reminded of them."""

from collections.abc import Mapping, Sequence
from typing import Any

from toolrail.agent.builtin_tools.tool_catalog import ToolCatalog
from toolrail.agent.context_window.note import answered_calls
from toolrail.agent.conversations.continuation import recall_writes
from toolrail.execution.context import RunContext
from toolrail.execution.writes import Write, writes_among
from toolrail.formats.attachments import text_of
from toolrail.journal.records import CallRecord
from toolrail.rendering import as_json, clip

_UNDONE = "Since they were made, these earlier writes have been taken back:"
_LANDED = "The outcome of these earlier writes was unknown, and they are now known to have succeeded:"


class PastWrites:
    """The writes behind each of the model's calls, those of its scripts and inner agents too. Reading them blocks."""

    def __init__(self, messages: Sequence[Any], catalog: ToolCatalog, context: RunContext) -> None:
        self._catalog = catalog
        # Without a journal, the run's own plain writes have no records either.
        recalled = context.recalled if context.store.is_journal else recall_writes(messages, catalog, context)
        records = [*recalled, *context.store.calls(scope=context.scope)]
        by_key = {str(record.key): record for record in records}
        self._by_request: dict[str | None, list[Write]] = {}
        for write in writes_among(context.store, (record for record in records if record.sequence)):
            # A write that was sent again under one key belongs to its first call, which is the first to be left out.
            record = by_key[write.key]
            outermost = _outermost(by_key.get(record.tool_key, record), by_key)
            self._by_request.setdefault(outermost.request_digest, []).append(write)
        self._denials: dict[str | None, list[str]] = {}
        for record in records:
            reasons = [verdict.reason for verdict in record.verdicts if verdict.type == "denied" and verdict.reason]
            if reasons and not record.is_undo:
                asked = clip(as_json(record.subject.masked(record.subject.sent)), 200)
                line = f"A person denied {record.name} {asked}, and said: {reasons[-1]}"
                self._denials.setdefault(_outermost(record, by_key).request_digest, []).append(line)

    def denials_behind(self, entry: Mapping[str, Any]) -> Sequence[str]:
        """Give a line for each reason that a person gave for denying this call, or a call that it made."""
        return self._denials.get(self._catalog.digest_of(entry), ()) if self._denials else ()

    def behind(self, entry: Mapping[str, Any]) -> Sequence[Write]:
        """List the writes that one call in an assistant's message has made, or may have."""
        return self._by_request.get(self._catalog.digest_of(entry), ()) if self._by_request else ()

    def news(self, messages: Sequence[Any]) -> str:
        """Tell of the writes that have since been undone, or found to be made, unless the history does already."""
        told = "\n".join(text_of(message["content"]) for message in messages if message["role"] == "user")
        doubted = {key for message in messages for key in message.get("in_doubt", ()) if isinstance(key, str)}
        writes = [write for _, _, entry in answered_calls(messages) for write in self.behind(entry)]
        undone = [write for write in writes if write.status in ("undone", "perhaps undone")]
        landed = [write for write in writes if write.status == "made" and write.key in doubted]
        return "\n".join([*_news_of(landed, _LANDED, told), *_news_of(undone, _UNDONE, told)])


def _news_of(writes: Sequence[Write], heading: str, told: str) -> list[str]:
    lines = [f"{write.for_the_model()} [{write.key[-12:]}]: {write.status}" for write in writes]
    new = [line for line in lines if line not in told]
    return ["\n".join([f"[{heading}", *new]) + "]"] if new else []


def _outermost(record: CallRecord, by_key: Mapping[str, CallRecord]) -> CallRecord:
    """Find the model's own call that a record descends from. In a run, that has a key of two parts under the run's."""
    return by_key.get(record.key.ancestor_under(record.run_id, 2), record) if record.run_id else record
