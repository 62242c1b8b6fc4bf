"""Checking the values that people send: an approver's edits, and the result of a deferred call."""

from collections.abc import Mapping
from inspect import Parameter
from typing import Any

from pydantic_core import ValidationError, to_json, to_jsonable_python

from toolrail.errors import ToolError, UsageError
from toolrail.execution.policies.budget import amount_of
from toolrail.execution.policies.requests import summarize
from toolrail.execution.settings import BoundTool
from toolrail.journal import lifecycle
from toolrail.journal.records import CallRecord, Terms
from toolrail.schema.signatures.signature import result_type
from toolrail.schema.validation.aliases import as_sent
from toolrail.spec import JsonObject
from toolrail.utils.sensitive import MASK


class InvalidValue(UsageError):
    """An edit or a result does not fit its tool."""


def edit(
    record: CallRecord, given: Mapping[str, Any], tool: BoundTool | None, by: str | None
) -> lifecycle.Edited | None:
    """Build the event for an approver's changes. None if they change nothing. Raises `InvalidValue`."""
    subject, terms = record.subject, record.terms or Terms()
    changes = {name: value for name, value in _as_json(given).items() if not _is_as_shown(record, name, value)}
    if forbidden := changes.keys() - set(terms.editable):
        allowed = f"only {', '.join(terms.editable)} can" if terms.editable else "nothing can"
        raise InvalidValue(f"{min(forbidden)} cannot be changed: for {record.name}, {allowed}.")
    if not changes:
        return None
    if tool is None:
        raise InvalidValue(f"The changes must be checked against {record.name}, which is not a tool here.")
    changes = _unmasked(changes, subject.arguments, ())
    try:
        arguments, values = tool.validator.check(subject.arguments | changes, [])
        tool.validator.refuse_masks(arguments)
        amounts = {budget.label: amount_of(budget, values) for budget in tool.options.budget}
    except ToolError as error:
        raise InvalidValue(f"The changed arguments are not valid. {error.summary}") from error
    edits = subject.edits | {name: arguments.get(name) for name in changes}
    edited = subject._replace(edits=edits, arguments=arguments, shown=subject.shown | tool.validator.masked(arguments))
    charges = [charge._replace(amount=amounts.get(charge.label, charge.amount)) for charge in record.charges]
    return lifecycle.Edited(by, edited, terms._replace(summary=summarize(tool, values)), charges)


def checked(value: Any, record: CallRecord, tool: BoundTool | None) -> Any:
    """Validate a deferred call's result against its tool's return annotation. Raises `InvalidValue`."""
    if tool is None:
        raise InvalidValue(f"The result must be checked against {record.name}, which is not a tool here.")
    returns = result_type(tool.tool.signature.returns)
    if returns is Parameter.empty:
        return value
    from pydantic import TypeAdapter

    try:
        return TypeAdapter(returns).validate_json(to_json(_as_json(value)), strict=True)
    except ValidationError as error:
        faults = (f"{'.'.join(map(str, each['loc'])) or 'it'}: {each['msg']}" for each in error.errors()[:5])
        raise InvalidValue(f"This is not what {record.name} returns. {'; '.join(faults)}.") from None


def has_values(record: CallRecord, given: Mapping[str, Any]) -> bool:
    """Tell whether the call's arguments already have these values."""
    arguments = record.subject.arguments
    return all(
        _is_as_shown(record, name, value) or (name in arguments and to_json(arguments[name]) == to_json(value))
        for name, value in _as_json(given).items()
    )


def _is_as_shown(record: CallRecord, name: str, value: Any) -> bool:
    """A form may send every field back. `True` is not 1 here."""
    shown: JsonObject = record.subject.shown
    return name in shown and to_json(shown[name]) == to_json(value)


def _unmasked(given: Any, original: Any, path: tuple[str, ...]) -> Any:
    """Put the original back wherever a mask was sent back. Raises `InvalidValue` where there is none."""
    if isinstance(given, dict):
        members = original if isinstance(original, dict) else {}
        return {name: _unmasked(item, members.get(name), (*path, name)) for name, item in given.items()}
    if isinstance(given, list):
        # Once an item is gone, the others may have moved, and one's secret would go with another's amount.
        items = dict(enumerate(original)) if isinstance(original, list) and len(original) <= len(given) else {}
        return [_unmasked(item, items.get(index), (*path, str(index))) for index, item in enumerate(given)]
    if given != MASK:
        return given
    if original is None:
        raise InvalidValue(f"{'.'.join(path)} is a mask, and it is not clear for which value. Send the real one.")
    return original


def _as_json(value: Any) -> Any:
    try:
        return to_jsonable_python(as_sent(value))
    except ValueError as error:
        raise InvalidValue(f"The value cannot be written as JSON: {error}") from None
