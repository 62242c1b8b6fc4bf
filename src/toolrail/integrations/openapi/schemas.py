"""OpenAPI's schemas as JSON Schema 2020-12, for what a client sends."""

from typing import Any

from toolrail.errors import DefinitionError
from toolrail.integrations.openapi.references import COMBINATORS, follow, parts_of, target_of
from toolrail.integrations.openapi.subtypes import EXACT, add_unions
from toolrail.schema.dialects.references import DEFINITIONS, definition_name
from toolrail.schema.walk import map_children, nodes
from toolrail.spec import JsonObject

MAX_DEFINITIONS = 500
"""Named schemas that one operation may reach. No model could be given more."""

_DROPPED = frozenset(
    {"$defs", "$id", "$schema", "definitions", "discriminator", "example", "externalDocs", "nullable"}
    | {"readOnly", "title", "writeOnly", "xml"}
)
# Version 3.0 ignores all that stands beside a reference. Its authors still mean these.
_BESIDE_A_REFERENCE = frozenset({"$ref", "default", "deprecated", "description", "nullable", EXACT})

_Variant = tuple[str, frozenset[str]]
"""A reference, and the properties that are taken out of its target."""


class Schemas:
    """Converts the schemas of one document. A named schema is converted once, however many operations use it."""

    def __init__(self, root: JsonObject) -> None:
        self.root = root
        self._is_3_0 = str(root.get("openapi")).startswith("3.0")
        self._unions = add_unions(root)
        self._names: dict[_Variant, str] = {}
        self._variants: dict[str, _Variant] = {}
        self._converted: dict[str, JsonObject] = {}

    def convert(self, node: JsonObject, hidden: frozenset[str] = frozenset()) -> JsonObject:
        """Convert `node`, less its `hidden` and read-only properties. `with_definitions` adds what it refers to."""
        if self._is_3_0 and "$ref" in node:
            node = {key: value for key, value in node.items() if key in _BESIDE_A_REFERENCE}
        hidden |= self._read_only(node)
        kept = {key: value for key, value in node.items() if key not in _DROPPED and not key.startswith("x-")}
        combined = {keyword: kept.pop(keyword) for keyword in COMBINATORS if keyword in kept}
        new = map_children(_without(kept, hidden), self.convert)
        for keyword, parts in combined.items():
            new[keyword] = [self.convert(part, hidden) if isinstance(part, dict) else part for part in parts]
        if "$ref" in new:
            new["$ref"] = DEFINITIONS + self._name(self.union_of(node) or new["$ref"], hidden)
        if "discriminator" in node and "oneOf" in new and "anyOf" not in new:
            new["anyOf"] = new.pop("oneOf")  # The tag tells the options apart, so their schemas often overlap.
        for flag, bound in ("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum"):
            if isinstance(new.get(flag), bool) and new.pop(flag) and bound in new:
                new[flag] = new.pop(bound)
        return _or_null(new) if node.get("nullable") is True else new

    def with_definitions(self, schema: JsonObject) -> JsonObject:
        """A converted schema with all that it refers to."""
        definitions: JsonObject = {}
        todo = [schema]
        while todo:
            for node in nodes(todo.pop()):
                if "$ref" in node and (name := node["$ref"].removeprefix(DEFINITIONS)) not in definitions:
                    definitions[name] = self._definition(name)
                    todo.append(definitions[name])
            if len(definitions) > MAX_DEFINITIONS:
                raise DefinitionError(f"Its arguments refer to more than {MAX_DEFINITIONS} schemas.")
        return schema | {"$defs": definitions} if definitions else schema

    def union_of(self, node: JsonObject) -> str | None:
        """The reference of the union of subtypes that `node` stands for, if it refers to their base."""
        return None if node.get(EXACT) else self._unions.get(str(node.get("$ref")))

    def fields_of(self, node: JsonObject) -> JsonObject:
        """Every property that a value of `node` may have, with one of its schemas."""
        fields: JsonObject = {}
        for part in parts_of(node, self.root, COMBINATORS):
            fields = dict.fromkeys(part.get("required", ()), True) | fields | part.get("properties", {})
        return fields

    def _name(self, reference: str, hidden: frozenset[str]) -> str:
        if hidden:  # The plain definition will do, unless it would keep one of them.
            hidden = hidden.intersection(self.fields_of({"$ref": reference})) - self._read_only({"$ref": reference})
        if (variant := (reference, hidden)) not in self._names:
            self._names[variant] = definition_name(reference, self._variants)
            self._variants[self._names[variant]] = variant
        return self._names[variant]

    def _definition(self, name: str) -> JsonObject:
        if name not in self._converted:
            reference, hidden = self._variants[name]
            target = target_of(reference, self.root)
            node = target if isinstance(target, dict) else {"allOf": [target]}
            follow(node, self.root)  # A ring of bare references says nothing, and would let any value through.
            self._converted[name] = self.convert(node, hidden)
        return self._converted[name]

    def _read_only(self, node: JsonObject) -> frozenset[str]:
        """The properties that only the server sets, also those that `node` inherits."""
        properties = (item for part in parts_of(node, self.root) for item in part.get("properties", {}).items())
        return frozenset(name for name, child in properties if self._is_read_only(child))

    def _is_read_only(self, schema: Any) -> bool:
        return bool(next((part["readOnly"] for part in parts_of(schema, self.root) if "readOnly" in part), False))


def described(schema: JsonObject, description: str | None) -> JsonObject:
    return schema | {"description": description} if description else schema


def _without(node: JsonObject, names: frozenset[str]) -> JsonObject:
    if names and "properties" in node:
        node = node | {"properties": {name: child for name, child in node["properties"].items() if name not in names}}
    if names and "required" in node:
        node = node | {"required": [name for name in node["required"] if name not in names]}
    return node


def _or_null(node: JsonObject) -> JsonObject:
    if isinstance(node.get("type"), str) and node.keys().isdisjoint(("$ref", "enum", *COMBINATORS)):
        return node | {"type": [node["type"], "null"]}
    notes: JsonObject = {key: node.pop(key) for key in ("description", "default") if key in node}
    return {"anyOf": [node, {"type": "null"}], **notes}
