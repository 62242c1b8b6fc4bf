"""Binding a batch's key to its calls. Otherwise a different batch under the same key could run in part."""

import hashlib
from collections.abc import Sequence
from contextlib import suppress

from toolrail.calls import ToolCall
from toolrail.errors import JournalError, ToolError
from toolrail.execution.invocation import Scope
from toolrail.execution.ledger import journal_away, key_conflict
from toolrail.journal.records import CallRecord
from toolrail.schema.validation.parse import canonical, parse_arguments


def pin_batch(calls: Sequence[ToolCall], scope: Scope, key: str) -> ToolError | None:
    """None if the batch may run. Calls count as they were sent, so a new definition does not change the verdict."""
    assert scope.journal
    digest = hashlib.sha256(canonical({"calls": [[call.name, _sent(call)] for call in calls]}).encode()).hexdigest()
    record = CallRecord(key, "", "done", caller=scope.caller, batch=key, definition=digest)
    try:
        stored = scope.journal.save(record) or scope.journal.call(key)
    except JournalError as error:
        return journal_away(error)
    return None if stored and stored.definition == digest else key_conflict(key)


def _sent(call: ToolCall) -> object:
    with suppress(ToolError):
        return parse_arguments(call.arguments, [])
    return None
