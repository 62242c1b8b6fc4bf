"""The writes of a run's earlier scripts that a new script must not make again."""

from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

from toolrail.calls import ToolResult
from toolrail.errors import ToolError
from toolrail.execution.call import Call, with_note
from toolrail.execution.history import is_finished_write
from toolrail.execution.settings import BoundTool
from toolrail.execution.undo import undone_among
from toolrail.journal.records import CallRecord
from toolrail.journal.serialization import load_result
from toolrail.rendering import as_plain
from toolrail.schema.validation.parse import canonical
from toolrail.scripts.ledger import Ledger


class EarlierWrites:
    """Those of the scripts that have failed since the last one that wrote and succeeded.

    That one counts too if the model sends the very same code again, for the tools that are declared as writes.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._script = ledger, ledger.call
        self._writes: dict[object, list[CallRecord]] | None = None

    async def result_of(self, child: Call) -> ToolResult | None:
        """Give the result of the earlier write that this call repeats. Each is given once."""
        script, allowed = self._script, child.context.allowed
        if self._writes is None:
            has_runs = script.context.run_id and script.context.storage.journal
            self._writes = await script.backend.blocking(self._load) if has_runs else {}
        if not (self._writes and child.tool.is_known) or (allowed is not None and child.name not in allowed):
            return None
        same = self._writes.get(_fingerprint(child.tool, child.request.arguments), ())
        repeat = self._ledger.times_asked(child)
        if repeat > len(same):
            return None
        child.sent = child.arguments = same[repeat - 1].subject.sent
        child.values = child.fresh_values()
        return with_note(load_result(same[repeat - 1].result or {}), "An earlier script made this call.")

    def _load(self) -> dict[object, list[CallRecord]]:
        records, writes = list(self._records())[::-1], defaultdict(list)
        undone = undone_among(self._script.journal, records)
        for record in records:
            fingerprint = _fingerprint(self._script.tool.settings.bind(record.name), record.subject.sent)
            if fingerprint and record.key not in undone:
                writes[fingerprint].append(record)
        return writes

    def _records(self) -> Iterator[CallRecord]:
        """Newest first."""
        call, journal = self._script, self._script.journal
        for script in reversed(journal.calls(run_id=call.context.run_id, name=call.name, states=["done"])):
            if not (script.progress and script.result):
                continue
            children = journal.calls(parent=script.key, states=["done"], with_texts=True)[::-1]
            writes = list(filter(is_finished_write, children))
            if script.result["error"]:
                yield from writes
            elif script.subject.sent["code"] == call.sent["code"]:
                yield from (write for write in writes if _is_guarded(call.tool.settings.bind(write.name)))
            elif writes:
                return


def _is_guarded(tool: BoundTool) -> bool:
    return tool.options.is_declared_write and not tool.options.repeatable


def _fingerprint(tool: BoundTool, arguments: object) -> object:
    """Give the same for calls that mean the same, however they spell it. None for an invalid one."""
    validator = tool.validator
    with suppress(ToolError):
        sent, values = validator.check(arguments, [])
        return tool.name, canonical(sent if validator.has_secrets or validator.makes_defaults else as_plain(values))
    return None
