"""The writes of a run's earlier scripts that a new script must not make again."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from toolrail.calls import ToolResult
from toolrail.errors import ToolError
from toolrail.execution.call import Call
from toolrail.execution.history import is_finished_write
from toolrail.execution.settings import BoundTool
from toolrail.execution.undo import undone_among
from toolrail.journal.records import CallRecord
from toolrail.journal.serialization import load_result
from toolrail.rendering import as_plain
from toolrail.schema.validation.parse import canonical
from toolrail.scripts.ledger import Ledger
from toolrail.scripts.source import Source


class EarlierWrites:
    """Those of the scripts that have failed since the last one that wrote and did all its work.

    A script that caught an error has not done all its work, and is as likely to be corrected. Of that one, and of one
    whose code is sent again, only the declared writes count.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger, self._script = ledger, ledger.call
        self._bind = ledger.call.tool.settings.bind
        self._writes: dict[object, list[CallRecord]] | None = None

    async def result_of(self, child: Call) -> ToolResult | None:
        """Give the result of the earlier write that this call repeats: the nth of its kind gets the nth result."""
        script = self._script
        if self._writes is None:
            has_runs = script.context.run_id and script.context.storage.journal
            self._writes = await script.backend.blocking(self._load) if has_runs else {}
        if not self._writes or child.identity in self._ledger.records:
            return None
        same = self._writes.get(_fingerprint(child.tool, child.request.arguments), ())
        repeat = self._ledger.times_asked(child)
        if repeat > len(same):
            return None
        result = load_result(same[repeat - 1].result or {})
        return replace(result, details=result.details._replace(charges=()))  # An agent's tokens count once.

    def _load(self) -> dict[object, list[CallRecord]]:
        """A script's records include the repeats that it was spared, so the longest list of each kind has them all."""
        longest: dict[object, list[CallRecord]] = {}
        for records in self._scripts():
            for fingerprint, same in self._standing(records).items():
                longest[fingerprint] = max(longest.get(fingerprint, []), same, key=len)
        return longest

    def _standing(self, records: Sequence[CallRecord]) -> dict[object, list[CallRecord]]:
        """Group one script's writes, without those that were undone and their repeats."""
        undone = undone_among(self._script.journal, filter(is_finished_write, records))
        groups, is_undone = defaultdict(list), dict[object, bool]()
        for record in records:
            sent, tool = record.subject.sent, self._bind(record.name)
            # The model is told of an edited write as it ran, and may ask for either.
            for fingerprint in {_fingerprint(tool, sent), _fingerprint(tool, sent | record.subject.edits)} - {None}:
                if record.claim:
                    is_undone[fingerprint] = record.key in undone
                if not is_undone.get(fingerprint):
                    groups[fingerprint].append(record)
        return groups

    def _scripts(self) -> Iterator[list[CallRecord]]:
        """Give the writes of each script that counts. They are ordered by their ends, as one may run inside another."""
        call, journal = self._script, self._script.journal
        ended = journal.calls(run_id=call.context.run_id, name=call.name, states=["done"])
        for script in sorted(ended, key=lambda script: script.updated)[::-1]:
            if not (script.progress and script.result):
                continue
            children = journal.calls(parent=script.key, with_texts=True)
            writes = [child for child in children if _has_succeeded(child) and not self._bind(child.name).is_read]
            if script.result["error"]:
                yield writes
            elif _caught_an_error(script, children) or self._has_same_code(script):
                yield [write for write in writes if self._bind(write.name).tool.holds_back_repeats]
            elif any(was_made(write, self._bind(write.name)) for write in writes):
                return

    def _has_same_code(self, script: CallRecord) -> bool:
        return Source(script.subject.sent["code"]).means_the_same(Source(self._script.sent["code"]))


def was_made(record: CallRecord, tool: BoundTool) -> bool:
    """Tell whether a script's call wrote and succeeded. An agent has no claim, since its own calls do its writing."""
    if tool.has_children and not tool.is_read:
        return _has_succeeded(record) and not is_repeat(record)
    return is_finished_write(record)


def is_repeat(record: CallRecord) -> bool:
    """Tell whether a script's call did not run, and got the result of an identical one."""
    return bool(record.result and record.result.get("notes") and not (record.claim or record.subject.edits))


def _has_succeeded(record: CallRecord) -> bool:
    return bool(record.state == "done" and record.result and not record.result["error"])


def _caught_an_error(script: CallRecord, children: Sequence[CallRecord]) -> bool:
    """A read that failed may have no record. A call that was withdrawn is `new`."""
    has_failed_calls = (script.progress or {}).get("ending", {}).get("failed")
    return bool(has_failed_calls) or any(child.state != "new" and not _has_succeeded(child) for child in children)


def _fingerprint(tool: BoundTool, arguments: object) -> object:
    """Give the same for calls that mean the same, however they spell it. None for an invalid one."""
    validator = tool.validator
    with suppress(ToolError):
        sent, values = validator.check(arguments, [])
        return tool.name, canonical(sent if validator.has_secrets or validator.makes_defaults else as_plain(values))
    return None
