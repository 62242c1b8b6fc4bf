"""What a history says of the writes that its scripts and inner agents made, where no journal has them.

A program may make a new executor for each request. Its history then has the model's own calls, but not those that they
made. So the run's prompt carries their identities. It carries no arguments or results, which the model was never shown.
"""

from collections.abc import Mapping
from typing import Any

from toolrail.agent.state.run_state import RunState
from toolrail.calls import ResultDetails, ToolResult
from toolrail.errors import UsageError
from toolrail.execution.context import RunContext
from toolrail.execution.writes import writes_among
from toolrail.journal.interface import Store
from toolrail.journal.keys import CallKey
from toolrail.journal.records import CallRecord, Claim, Identity, Subject
from toolrail.journal.serialization import dump_result

_MADE = "It has been made. What it returned is not known."


def mark(messages: list[Any], state: RunState, store: Store) -> None:
    """Put on a run's prompt those of its inner writes that a later run must not repeat."""
    records = store.calls(run_id=state.id, states=["unknown", "expired"] if state.status == "completed" else ())
    writes = (each for each in records if each.sequence and each.subject.identity)
    inner = {str(each.key): each for each in writes if each.key != each.key.ancestor_under(state.id, 2)}
    if not inner:
        return
    entries = []
    for write in writes_among(store, inner.values()):
        subject = inner[write.key].subject
        if write.status != "undone":
            identities = [list(each) for each in (subject.identity, subject.edited_identity) if each]
            entries.append([write.key, write.name, write.status == "made", identities])
    if entries:
        messages[state.task] = messages[state.task] | {"inner_writes": entries}


def recall(message: Mapping[str, Any], context: RunContext) -> list[CallRecord]:
    """Make up a record for each write that a message carries and the store lacks. It is never stored."""
    try:
        records = [_as_record(context, *entry) for entry in message.get("inner_writes", ())]
    except (TypeError, ValueError) as error:
        raise UsageError("A message of history has an inner_writes that is not as run.messages gave it.") from error
    stored = context.store.calls_by_key(record.key for record in records) if records else {}
    return [record for record in records if record.key not in stored]


def _as_record(context: RunContext, key: str, name: str, is_made: bool, identities: list[Any]) -> CallRecord:
    as_sent, *edited = (Identity(*each) for each in identities)
    result = ToolResult("", name, content=_MADE, details=ResultDetails(redacted=[[]]))
    return CallRecord(
        CallKey(key),
        name,
        caller=context.caller,
        tenant=context.tenant,
        subject=Subject(identity=as_sent, edited_identity=next(iter(edited), None)),
        state="done" if is_made else "unknown",
        claim=Claim("", "", None, sequence=1),
        is_charged=True,
        result=dump_result(result),
    )
