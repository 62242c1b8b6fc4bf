"""Conditions on a call's arguments, each written as JSON Schema.

JSON Schema is lenient in three ways that would let a call through. It ignores a keyword that it does not know, such as
a misspelt one. It applies `maximum` only to numbers and `pattern` only to text, so a value of another type passes. And
it says nothing of a value that is missing. Here the first is an error, and the other two do not meet the condition.
"""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

import jsonschema_rs
from pydantic_core import to_jsonable_python

from toolrail.errors import UsageError
from toolrail.schema.validation.aliases import as_sent, by_schema_name
from toolrail.schema.walk import map_children
from toolrail.spec import JsonObject
from toolrail.utils.checks import nearest

_KEYWORDS_BY_TYPE = {
    "string": {"pattern", "format", "minLength", "maxLength"},
    "number": {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"},
    "array": {"items", "prefixItems", "contains", "minItems", "maxItems", "uniqueItems"},
    "object": {"properties", "required", "additionalProperties", "propertyNames", "minProperties", "maxProperties"},
}
_KEYWORDS = {"type", "enum", "const", "not", "anyOf", "allOf", "oneOf"}.union(*_KEYWORDS_BY_TYPE.values())


class Conditions:
    """A JSON Schema for each of some arguments, all of which must hold."""

    def __init__(self, schemas: object) -> None:
        if not (isinstance(schemas, Mapping) and all(isinstance(schema, dict) for schema in schemas.values())):
            raise UsageError('A condition gives a JSON Schema for each argument, as in {"branch": {"pattern": "^a/"}}.')
        self.schemas: Mapping[str, JsonObject] = schemas
        self._validators: dict[str, Any] = {name: _validator(name, schema) for name, schema in schemas.items()}

    def unmet_by(self, values: Mapping[str, Any]) -> str | None:
        """Name an argument among a call's validated values that does not meet its condition, if there is one."""
        values = by_schema_name(values)
        for name, validator in self._validators.items():
            if name not in values or not validator.is_valid(_as_json(values[name])):
                return name
        return None


def as_conditions(given: object) -> tuple[Conditions, ...]:
    """Read the option `allow`: one mapping, a list of them, or False for none."""
    listed = given if isinstance(given, list | tuple) else () if given in (None, False) else (given,)
    return tuple(each if isinstance(each, Conditions) else Conditions(each) for each in listed)


def _validator(name: str, schema: JsonObject) -> Any:
    try:
        jsonschema_rs.meta.validate(schema)
        return jsonschema_rs.validator_for(_typed(schema), validate_formats=True, ignore_unknown_formats=False)
    except ValueError as error:
        why = str(error).splitlines()[0]
        stop = "" if why.endswith((".", "?")) else "."
        raise UsageError(f"The condition on {name!r} is wrong: {why}{stop}") from None


def _typed(node: JsonObject, is_negated: bool = False) -> JsonObject:
    """Give a schema the type and the fields that its keywords are meant for, and refuse a keyword that is ignored."""
    for keyword in node:
        if keyword not in _KEYWORDS:
            raise UsageError(f"there is no keyword {keyword!r}. {nearest(keyword, sorted(_KEYWORDS))}")
    typed = map_children(node, lambda child: _typed(child, is_negated != (child is node.get("not"))))
    constrained = [name for name, field in node.get("properties", {}).items() if field and field is not True]
    if constrained and not is_negated:  # Under `not`, a missing field fails as it is.
        typed["required"] = list(dict.fromkeys([*node.get("required", ()), *constrained]))
    # What is ruled out by its text must be text, or a list that holds such a text would get past `not`.
    keywords = node.keys() | (node["not"].keys() if isinstance(node.get("not"), dict) else ())
    types = [kind for kind, own in _KEYWORDS_BY_TYPE.items() if own & keywords]
    return {"type": types} | typed if types else typed


def _as_json(value: Any) -> Any:
    """Give the value that the tool gets, as JSON. A decimal stays the exact number, and a secret is unwrapped."""
    value = as_sent(value)
    return value if isinstance(value, Decimal) else to_jsonable_python(value, serialize_unknown=True)
