"""Signatures of plain scalars, the commonest kind. They need none of pydantic's analysis, which is most of the cost."""

from collections.abc import Mapping
from types import NoneType
from typing import Any

from pydantic_core import SchemaValidator, core_schema

from toolrail.schema.signatures.annotations import options_of
from toolrail.spec import JsonObject

_SCALARS: dict[type, tuple[str, core_schema.CoreSchema]] = {
    str: ("string", core_schema.str_schema(strict=True)),
    int: ("integer", core_schema.int_schema(strict=True)),
    float: ("number", core_schema.float_schema(strict=True, allow_inf_nan=False)),
    bool: ("boolean", core_schema.bool_schema(strict=True)),
}


def describe_scalars(
    types: Mapping[str, Any], defaults: Mapping[str, Any]
) -> tuple[SchemaValidator, JsonObject] | None:
    """A strict validator, and the schema that pydantic would give. None unless each type is `T` or `T | None`."""
    fields, properties = {}, {}
    for name, annotation in types.items():
        options = options_of(annotation)
        kinds = [option for option in options if option is not NoneType]
        if len(kinds) != 1 or type(kinds[0]) is not type or kinds[0] not in _SCALARS:
            return None
        kind, check = _SCALARS[kinds[0]]
        node: JsonObject = {"type": kind}
        if len(options) > 1:
            node, check = {"anyOf": [node, {"type": "null"}]}, core_schema.nullable_schema(check)
        if name in defaults:
            check = core_schema.with_default_schema(check, default=defaults[name])
        properties[name], fields[name] = node, core_schema.typed_dict_field(check, required=name not in defaults)
    required = [name for name in types if name not in defaults]
    schema = {"type": "object", "properties": properties, "required": required, "additionalProperties": False}
    if not required:
        del schema["required"]
    return SchemaValidator(core_schema.typed_dict_schema(fields, extra_behavior="forbid")), schema
