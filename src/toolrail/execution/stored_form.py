"""From a call and its result to what their record holds, and whether a record is of a given call."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from toolrail.calls import Happened, NotHappened, PendingCall, ToolResult
from toolrail.errors import ToolError
from toolrail.execution.call import UNCAPPED, Call, with_details
from toolrail.execution.identity import identify_arguments, identities_of, same_arguments
from toolrail.journal import lifecycle
from toolrail.journal.records import CallRecord
from toolrail.journal.serialization import dump_result, load_result, stored_output, with_types
from toolrail.journal.subjects import Identity, Subject
from toolrail.rendering import as_plain, error_text, hidden_places, render
from toolrail.schema.validation.aliases import by_schema_name
from toolrail.schema.validation.defaults import completed
from toolrail.schema.validation.parse import canonical, parse_arguments
from toolrail.spec import JsonObject
from toolrail.utils.sensitive import MASK

_WITHHELD = "The call succeeded, but its result could not pass middleware, and is withheld."
_CONFIRMED = "Note: this call has been confirmed to have taken effect. What it returned is not known."
_ALL: list[list[str | int]] = [[]]
"""The path of a whole output."""


def new_record(call: Call) -> CallRecord:
    context = call.context
    subject = Subject() if call.values is None else subject_of(call)
    origin = context.run_id, context.caller, context.tenant, call.batch, call.parent
    digest = call.request_digest(call.key) if call.request_digest else None
    return CallRecord(call.key, call.name, *origin, subject, context.scope, context.exchange, digest)


def subject_of(call: Call) -> Subject:
    tool = call.tool
    shown = tool.validator.masked(call.arguments)
    defaults = {name: value for name, value in by_schema_name(call.values or {}).items() if name not in call.arguments}
    if defaults:
        shown = shown | tool.validator.masked(as_plain(defaults))
    arguments = call.sent, call.generated, call.edits, call.arguments, shown
    return Subject(*arguments, tool.definition, call.identity, changed_identity(call), tool.options.undo is not None)


def changed_identity(call: Call) -> Identity | None:
    """Give a call's identity with its approvers' changes, or else with middleware's. None if there are none."""
    if call.edits:
        return identify_arguments(call.tool, call.context, call.sent | call.edits, call.generated)
    if not (call.identity and call.tool.settings.middleware):
        return None
    # A credential that middleware fills in makes no two calls the same, and is slow to hash.
    shown, before = call.tool.validator.masked(call.arguments), completed(call.sent, call.generated)
    after = {name: value for name, value in call.arguments.items() if name in before or shown[name] != MASK}
    return None if after == before else identify_arguments(call.tool, call.context, call.arguments)


def has_same_origin(call: Call, record: CallRecord) -> bool:
    """Tell whether the record's key was built from the same parts, and does not merely spell the same."""
    context = call.context
    ours = context.run_id, context.caller, context.tenant, call.batch, call.parent
    return ours == (record.run_id, record.caller, record.tenant, record.batch, record.parent)


def has_same_request(call: Call, record: CallRecord) -> bool:
    """Tell whether a record under the call's key is of the same tool and arguments.

    The same text counts even if its identity differs, since a deploy may have changed a default, or made it invalid.
    """
    if record.name != call.name:
        return False
    if record.is_undo:  # Its key says all that it asks.
        return True
    if call.identity:
        theirs = identities_of(record, call.tool, call.context)[0]
        if theirs and theirs.means_the_same_as(call.identity):
            return True
    if record.subject.is_erased:  # Without an identity, nothing is left that could tell the two apart.
        return not (call.identity and record.subject.identity)
    try:
        sent = parse_arguments(call.request.arguments, []) if call.values is None else call.sent
    except ToolError:
        return False
    return canonical(sent) == canonical(record.subject.sent)


def runs_as_recorded(call: Call, record: CallRecord) -> bool:
    """Tell whether the call would run with the arguments that the record shows, after edits and middleware."""
    return same_arguments(call.tool, call.arguments, completed(record.subject.arguments, call.generated))


def pending_of(call: Call, record: CallRecord, *, with_secrets: bool = False) -> PendingCall:
    """Give the record's pending call, with the declared types where this call is still what it holds."""
    if call.values is None or not runs_as_recorded(call, record):
        return record.pending
    values = call.fresh_values()
    return replace(record.pending, arguments=by_schema_name(values if with_secrets else call.shown_values(values)))


def result_from(call: Call, record: CallRecord) -> ToolResult:
    """Give a record's result as this call's, with the arguments that it ran with."""
    assert record.result
    result, subject = call.answered_by(load_result(record.result)), record.subject
    return result if subject.edits == call.edits else replace(result, arguments=subject.shown)


def ending(call: Call, own: ToolResult, told: ToolResult | None = None) -> lifecycle.Ended:
    """Choose the event for a try's `own` result. It stores `told`, which is what middleware made of that."""
    told = told or unfiltered(call, own)
    if own.error is None:
        if call.tool.options.undo:
            told = with_details(told, redacted=_redacted(own, told))
        return lifecycle.Finished(dump_result(with_types(told) if call.parent else told))
    stored = dump_result(told)
    if call.tool.is_composite:
        return lifecycle.Rejected(stored)
    if own.error.outcome_unknown:
        return lifecycle.Lost(stored)
    return lifecycle.Failed(stored) if own.error.recoverable or call.tool.is_read else lifecycle.Rejected(stored)


def unfiltered(call: Call, own: ToolResult) -> ToolResult:
    """Give a result that has not passed middleware as it may be stored: without its text, if there is middleware."""
    if not call.tool.settings.middleware:
        return own
    if own.error is None:
        return with_details(call.succeeded(_WITHHELD), redacted=_ALL)
    facts = {"recoverable": own.error.recoverable, "outcome_unknown": own.error.outcome_unknown}
    return call.failed(ToolError("The call failed.", type=own.error.type, **facts))


def settlement(record: CallRecord, outcome: Happened | NotHappened, by: str | None) -> lifecycle.Event:
    """Choose the event for what a person, or `reconcile`, says of a call in doubt."""
    if isinstance(outcome, Happened):
        unknown = {"notes": [_CONFIRMED], "redacted": _ALL} if outcome.output is None else {}
        return lifecycle.Confirmed(by, given_output(record, outcome.output, **unknown))
    if outcome.run:
        return lifecycle.Released(by)
    error = ToolError("This call did not take effect, and is not to run.", type="cancelled")
    return lifecycle.Dropped(by, given_error(record, error))


def given_output(record: CallRecord, output: Any, **details: Any) -> JsonObject:
    """Give the stored form of an output that somebody has supplied as a call's result."""
    content, media = render(output, UNCAPPED)
    result = ToolResult("", record.name, record.subject.shown, output, content, media=media)
    result = with_types(result) if record.parent else result
    return dump_result(with_details(result, **details))


def given_error(record: CallRecord, error: ToolError) -> JsonObject:
    """Give the stored form of an error that somebody has supplied as a call's result."""
    return dump_result(ToolResult("", record.name, record.subject.shown, None, error_text(error, UNCAPPED), error))


def _redacted(own: ToolResult, told: ToolResult) -> list[list[str | int]]:
    """List the places in an output that are hidden or that middleware has changed. An undo must not rely on those."""
    if told.error or told.details.redacted:
        return _ALL
    stored = stored_output(told)
    changed = _differences(stored_output(own), stored, []) if told.content != own.content else ()
    return [*hidden_places(own.output, stored), *changed]


def _differences(real: Any, shown: Any, path: list[str | int]) -> Iterator[list[str | int]]:
    if isinstance(real, dict) and isinstance(shown, dict):
        for name, value in real.items():
            if name in shown:
                yield from _differences(value, shown[name], [*path, name])
            else:
                yield [*path, name]
    elif isinstance(real, list) and isinstance(shown, list) and len(real) == len(shown):
        for position, value in enumerate(real):
            yield from _differences(value, shown[position], [*path, position])
    elif real != shown:
        yield path
