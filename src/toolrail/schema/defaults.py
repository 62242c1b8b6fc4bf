"""Defaults that are made anew at each validation, such as an id or today's date."""

from contextlib import suppress
from typing import Any

from pydantic_core import to_jsonable_python

from toolrail.schema.validator import Validator, Values
from toolrail.schema.walk import nodes
from toolrail.spec import JsonObject


def may_make_defaults(schema: JsonObject) -> bool:
    """A factory's field is optional, yet has no default to show."""
    return any(
        isinstance(field, dict) and "default" not in field and name not in node.get("required", ())
        for node in nodes(schema)
        for name, field in node.get("properties", {}).items()
    )


def made_defaults(validator: Validator, data: JsonObject, values: Values) -> JsonObject:
    """The arguments to lay over `data`, so that it validates to these very `values` again, at any later time."""
    made: JsonObject = {}
    for name, value in values.items():
        with suppress(Exception):  # A value that does not survive being written as JSON is left to its factory.
            written = to_jsonable_python(value, by_alias=True)
            whole = _completed(data[name], written) if name in data else written
            if (name not in data or whole != data[name]) and validator.check(data | {name: whole}, [])[1][
                name
            ] == value:
                made[name] = whole
    return made


def _completed(sent: Any, written: Any) -> Any:
    """What was sent stays as it was, as a validator must not see its own output."""
    if isinstance(sent, dict) and isinstance(written, dict):
        return written | {key: _completed(item, written.get(key)) for key, item in sent.items()}
    if isinstance(sent, list) and isinstance(written, list) and len(sent) == len(written):
        return list(map(_completed, sent, written))
    return sent
