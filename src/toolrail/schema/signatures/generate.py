"""Adjusts pydantic's JSON Schema to say what dispatch enforces, and no more.

pydantic describes what it would accept: open objects, enums by value, and maps with keys of any type. A model needs
what we accept, in few tokens. A result's schema must likewise follow `toolrail.rendering`, and not pydantic's own
serialisation.
"""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import DefsRef, GenerateJsonSchema, JsonSchemaMode
from pydantic_core import to_jsonable_python

from toolrail.rendering.hidden import declared_fields, hidden_fields
from toolrail.schema.marks import ENUM_VALUES, SECRET, mark_secret_defaults, unmarked
from toolrail.schema.validation.builder import key_text
from toolrail.schema.walk import transform
from toolrail.spec import JsonObject
from toolrail.utils.enums import by_name, opaque_members

_LEADING = ("$ref", "type", "description", "properties", "required", "additionalProperties")


def input_schema(adapter: TypeAdapter[Any], *, enum_names: bool = True) -> JsonObject:
    """Describe what a type takes, with the private keywords of `marks`. Objects are closed unless they say not."""
    try:
        root = _ShortNames(enum_names).generate(adapter.core_schema)
    except _NeedsLongNames:
        root = _Input(enum_names).generate(adapter.core_schema)
    return _tidy(root, close=True)


def result_schema(adapter: TypeAdapter[Any]) -> JsonObject:
    """Describe what is written of a type."""
    return unmarked(_tidy(adapter.json_schema(schema_generator=_Output, mode="serialization"), close=False))


def json_default(value: Any) -> JsonObject:
    """Give the `default` keyword for `value`, or nothing for a sentinel or an infinity, which JSON cannot say."""
    if value is None or type(value) in (str, int, bool):
        return {"default": value}
    try:
        default = to_jsonable_python(sorted(value, key=repr) if isinstance(value, set | frozenset) else value)
        json.dumps(default, allow_nan=False)
    except ValueError:
        return {}
    return {"default": default}


def _tidy(root: JsonObject, *, close: bool) -> JsonObject:
    """Take out titles, put the main keywords first, and inline the root."""

    def tidy(node: JsonObject) -> JsonObject:
        node.pop("title", None)
        if close and "properties" in node:
            node.setdefault("additionalProperties", False)
        if "default" in node and not json_default(node["default"]):
            del node["default"]
        return {key: node[key] for key in _LEADING if key in node} | node

    root = transform(root, tidy)
    if "$ref" in root:  # A recursive model.
        name = root.pop("$ref").rpartition("/")[2]
        return {**root["$defs"][name], **root}
    return root


class _Methods(dict[str, Callable[[Any], JsonObject]]):
    """Finds a generator's method for each kind of core schema on use, since one type needs few of the sixty."""

    def __init__(self, generator: GenerateJsonSchema) -> None:
        self._generator = generator

    def __missing__(self, kind: str) -> Any:
        return self.setdefault(kind, getattr(self._generator, f"{kind.replace('-', '_')}_schema"))


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def build_schema_type_to_method(self) -> Any:
        return _Methods(self)

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def sort(self, value: JsonObject, parent_key: str | None = None) -> JsonObject:
        return value

    def encode_default(self, dft: Any) -> Any:
        return dft if dft is None or type(dft) in (str, int, bool) else super().encode_default(dft)

    def decimal_schema(self, schema: Any) -> JsonObject:
        node = super().decimal_schema(schema)
        node.get("anyOf", [node])[-1]["format"] = "decimal"  # Tells dispatch to keep every digit.
        return node

    def dict_schema(self, schema: Any) -> JsonObject:
        return super().dict_schema(schema) | self._key_names(schema)

    def ordered_dict_schema(self, schema: Any) -> JsonObject:
        return super().ordered_dict_schema(schema) | self._key_names(schema)

    def counter_schema(self, schema: Any) -> JsonObject:
        return super().counter_schema(schema) | self._key_names(schema)

    def _key_names(self, schema: Any) -> JsonObject:
        """Describe a map's keys, which are text in JSON whatever they are in Python."""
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

    def model_schema(self, schema: Any) -> JsonObject:
        node = super().model_schema(schema)
        for name, field in schema["cls"].model_fields.items():
            shown = node.get("properties", {}).get(field.alias or name)
            for text in field.metadata:
                if isinstance(text, str) and shown is not None:
                    shown.setdefault("description", text)
        return mark_secret_defaults(node, schema["cls"])

    def dataclass_schema(self, schema: Any) -> JsonObject:
        return mark_secret_defaults(super().dataclass_schema(schema), schema["cls"])


class _Input(_Generator):
    mode: JsonSchemaMode = "validation"  # Whatever a model's `json_schema_mode_override` says.

    def __init__(self, enum_names: bool) -> None:
        super().__init__()
        self._enum_names = enum_names

    def enum_schema(self, schema: Any) -> JsonObject:
        members = opaque_members(schema["cls"])
        if not (self._enum_names and members):
            return super().enum_schema(schema)
        values = [each.value if isinstance(each.value, str | int | float) else each.name for each in members.values()]
        return {"type": "string", "enum": list(members), ENUM_VALUES: to_jsonable_python(values)}

    def union_schema(self, schema: Any) -> JsonObject:
        node = super().union_schema(schema)  # It leaves out the members that JSON cannot hold.
        if node.get("anyOf") == []:
            return self.handle_invalid_for_json_schema(schema, "a union of which JSON can hold no member")
        return node

    def encode_default(self, dft: Any) -> Any:
        return super().encode_default(by_name(dft) if self._enum_names else dft)

    def json_or_python_schema(self, schema: Any) -> JsonObject:
        node = super().json_or_python_schema(schema)
        # Only the function that writes it as asterisks tells a `Secret[T]` from a `T`.
        writer = schema.get("serialization", {}).get("function")
        return node | {SECRET: True} if getattr(writer, "__name__", "") == "_serialize_secret" else node


class _NeedsLongNames(Exception):
    pass


class _ShortNames(_Input):
    """Names each definition after its class at once.

    pydantic gives them long names first, and spends a third of its time on finding out which can be shortened.
    """

    def get_defs_ref(self, core_mode_ref: Any) -> DefsRef:
        reference, _ = core_mode_ref
        name = DefsRef(self.normalize_name(reference.rpartition(":")[0].rpartition(".")[2]))
        if not name or "[" in reference or self.defs_to_core_refs.get(name, core_mode_ref) != core_mode_ref:
            raise _NeedsLongNames
        return name

    def generate(self, schema: Any, mode: JsonSchemaMode = "validation") -> JsonObject:
        root = self.generate_inner(schema)
        uses = self.get_json_ref_counts(root)
        if root.keys() == {"$ref"} and uses[root["$ref"]] == 1:
            del uses[root["$ref"]]
            root = self.resolve_ref_schema(root)
        used = {self.json_to_defs_refs.get(reference) for reference in uses}
        definitions = {name: node for name, node in self.definitions.items() if name in used}
        return root | {"$defs": definitions} if definitions else root


class _Output(_Generator):
    """Follows `toolrail.rendering`, which has rules of its own outside pydantic models."""

    _model: Any = None
    """The innermost model that is being described."""

    def model_schema(self, schema: Any) -> JsonObject:
        outer, self._model = self._model, schema["cls"]
        try:
            return _without_hidden(super().model_schema(schema), schema["cls"])
        finally:
            self._model = outer

    def enum_schema(self, schema: Any) -> JsonObject:
        holds_values = self._model and self._model.model_config.get("use_enum_values")
        members = opaque_members(schema["cls"])
        if holds_values or not members:
            return super().enum_schema(schema)
        return {"type": "string", "enum": list(members)}

    def encode_default(self, dft: Any) -> Any:
        return super().encode_default(by_name(dft))

    def named_tuple_schema(self, schema: Any) -> JsonObject:
        return self._by_name(super().named_tuple_schema(schema), schema["cls"])

    def call_schema(self, schema: Any) -> JsonObject:
        """Describe a named tuple, before pydantic 2.14."""
        return self._by_name(super().call_schema(schema), schema["function"])

    def _by_name(self, node: JsonObject, cls: Any) -> JsonObject:
        names = list(getattr(cls, "_fields", ()))
        if self._model or not names:
            return node
        return {"type": "object", "properties": dict(zip(names, node["prefixItems"], strict=True)), "required": names}

    def dataclass_schema(self, schema: Any) -> JsonObject:
        return _without_hidden(super().dataclass_schema(schema), schema["cls"])


def _without_hidden(node: JsonObject, cls: type) -> JsonObject:
    """Take out of a class's schema the fields that a model is not shown."""
    declared = declared_fields(cls)
    for name in hidden_fields(cls):
        key = getattr(declared[name], "serialization_alias", None) or getattr(declared[name], "alias", None) or name
        node.get("properties", {}).pop(key, None)
        if key in node.get("required", ()):
            node["required"].remove(key)
    return node
