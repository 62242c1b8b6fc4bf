"""pydantic's JSON Schema, made to say what dispatch enforces and no more."""

import json
from contextlib import suppress
from typing import Any, Literal

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import core_schema, to_jsonable_python

from toolrail.schema.walk import transform
from toolrail.spec import JsonObject

_LEADING = ("$ref", "type", "description", "properties", "required", "additionalProperties")


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: JsonObject, parent_key: str | None = None) -> JsonObject:
        return value

    def decimal_schema(self, schema: core_schema.DecimalSchema) -> JsonObject:
        node = super().decimal_schema(schema)
        node.get("anyOf", [node])[-1]["format"] = "decimal"  # Tells dispatch to keep every digit.
        return node

    def dict_schema(self, schema: core_schema.DictSchema) -> JsonObject:
        return super().dict_schema(schema) | self._key_names(schema)

    def ordered_dict_schema(self, schema: core_schema.OrderedDictSchema) -> JsonObject:
        return super().ordered_dict_schema(schema) | self._key_names(schema)

    def counter_schema(self, schema: core_schema.CounterSchema) -> JsonObject:
        return super().counter_schema(schema) | self._key_names(schema)

    def _key_names(self, schema: Any) -> JsonObject:
        """Keys are text in JSON, whatever they are in Python."""
        keys = schema.get("keys_schema", {"type": "any"})
        if keys["type"] == "int":
            return {"propertyNames": {"pattern": "^(0|-?[1-9][0-9]*)$"}}
        choices = [True, False] if keys["type"] == "bool" else keys.get("expected", ())
        if keys["type"] in ("enum", "definition-ref"):
            with suppress(RuntimeError):  # A definition that is still being written, and so no enum.
                choices = self.resolve_ref_schema(self.generate_inner(keys)).get("enum", ())
        if all(isinstance(choice, str) for choice in choices):
            return {}
        return {"propertyNames": {"enum": [key_text(choice) for choice in choices]}}

    def model_schema(self, schema: core_schema.ModelSchema) -> JsonObject:
        node = super().model_schema(schema)
        for name, field in schema["cls"].model_fields.items():
            text = next((item for item in field.metadata if isinstance(item, str)), None)
            if text and (shown := node.get("properties", {}).get(field.alias or name)) is not None:
                shown.setdefault("description", text)
        return node


def json_schema(adapter: TypeAdapter[Any], mode: Literal["validation", "serialization"] = "validation") -> JsonObject:
    """With no titles and an inlined root. For input, objects are closed unless they allow extra keys."""

    def tidy(node: JsonObject) -> JsonObject:
        node.pop("title", None)
        if mode == "validation" and "properties" in node:
            node.setdefault("additionalProperties", False)
        if node.get("default") is not None and not json_default(node["default"]):
            del node["default"]
        return {key: node[key] for key in _LEADING if key in node} | node

    root = transform(adapter.json_schema(schema_generator=_Generator, mode=mode), tidy)
    if "$ref" in root:  # A recursive model.
        name = root.pop("$ref").rpartition("/")[2]
        return {**root["$defs"][name], **root}
    return root


def key_text(choice: Any) -> str:
    """An enum's member or a literal, as the key of a JSON object."""
    plain = to_jsonable_python(choice)
    return plain if isinstance(plain, str) else json.dumps(plain)


def json_default(value: Any) -> JsonObject:
    """The `default` keyword for `value`; nothing for a sentinel or an infinity, which JSON cannot say."""
    try:
        default = to_jsonable_python(sorted(value, key=repr) if isinstance(value, set | frozenset) else value)
        json.dumps(default, allow_nan=False)
    except ValueError:
        return {}
    return {"default": default}
