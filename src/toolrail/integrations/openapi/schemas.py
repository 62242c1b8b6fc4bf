"""OpenAPI's schemas as JSON Schema 2020-12, for what a client sends.

The two differ in small keywords, and in one large idea: a schema with a `discriminator` stands for all the schemas that
extend it. JSON Schema has to spell that out, so a union of the subtypes is added to the document for each such base.
"""

from collections import defaultdict
from typing import Any

from toolrail.errors import DefinitionError
from toolrail.integrations.openapi.references import COMBINATORS, follow, parts_of, target_of
from toolrail.schema.dialects.references import DEFINITIONS, definition_name
from toolrail.schema.walk import map_children, nodes
from toolrail.spec import JsonObject

MAX_DEFINITIONS = 500
"""Named schemas that one operation may reach. No model could be given more."""

MAX_SUBTYPES = 50
"""A base with more, such as the root of all an API's entities, is offered alone."""

EXACT = "x-toolrail-exact"
"""Marks a reference that means the base itself, and not any of its subtypes."""

_DROPPED = frozenset(
    {"$defs", "$id", "$schema", "definitions", "discriminator", "example", "externalDocs", "nullable"}
    | {"readOnly", "title", "writeOnly", "xml"}
)
# Version 3.0 ignores all that stands beside a reference. Its authors still mean these.
_BESIDE_A_REFERENCE = frozenset({"$ref", "default", "deprecated", "description", "nullable", EXACT})

_Variant = tuple[str, frozenset[str]]
"""A reference, and the properties that are taken out of its target."""


_SCHEMAS = "#/components/schemas/"


class Schemas:
    """This converts one document's schemas. A named schema is converted once, however many operations use it."""

    def __init__(self, root: JsonObject) -> None:
        self.root = root
        self._is_3_0 = str(root.get("openapi")).startswith("3.0")
        self._unions = _add_unions(root)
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
        """Add to a converted schema all that it refers to."""
        definitions: JsonObject = {}
        todo = [schema]
        while todo:
            for node in nodes(todo.pop()):
                name = node.get("$ref", "").removeprefix(DEFINITIONS)
                if name and name not in definitions:
                    definitions[name] = self._definition(name)
                    todo.append(definitions[name])
            if len(definitions) > MAX_DEFINITIONS:
                raise DefinitionError(f"Its arguments refer to more than {MAX_DEFINITIONS} schemas.")
        return schema | {"$defs": definitions} if definitions else schema

    def union_of(self, node: JsonObject) -> str | None:
        """Give the reference of the union of subtypes that `node` stands for, if it refers to their base."""
        return None if node.get(EXACT) else self._unions.get(str(node.get("$ref")))

    def fields_of(self, node: JsonObject) -> JsonObject:
        """Collect every property that a value of `node` may have, each with one of its schemas."""
        fields: JsonObject = {}
        for part in parts_of(node, self.root, COMBINATORS):
            fields = dict.fromkeys(part.get("required", ()), True) | fields | part.get("properties", {})
        return fields

    def _name(self, reference: str, hidden: frozenset[str]) -> str:
        if hidden:  # The plain definition will do, unless it would keep one of them.
            hidden = hidden.intersection(self.fields_of({"$ref": reference})) - self._read_only({"$ref": reference})
        variant = (reference, hidden)
        if variant not in self._names:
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
        """Name the properties that only the server sets, with those that `node` inherits."""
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


def _add_unions(root: JsonObject) -> dict[str, str]:
    """Add a schema to `root` for the union of each base's subtypes. Returns their references, by their bases'."""
    schemas = _mapped(root.get("components"), "schemas")
    children: dict[str, list[str]] = defaultdict(list)
    for name, schema in schemas.items():
        for part in _listed(schema, "allOf"):
            reference = part.get("$ref")
            if isinstance(reference, str):
                children[reference.removeprefix(_SCHEMAS)].append(name)
                part[EXACT] = True
    unions = {}
    for base, schema in list(schemas.items()):
        subtypes = _descendants(base, children) if _has_tag(schema) else []
        if 0 < len(subtypes) <= MAX_SUBTYPES:
            name = f"Any{base}"
            while name in schemas:
                name += "_"
            schemas[name] = _union(base, subtypes, schemas)
            unions[_SCHEMAS + base] = _SCHEMAS + name
    return unions


def _union(base: str, subtypes: list[str], schemas: JsonObject) -> JsonObject:
    # A closed part would refuse the fields of the others. Names that no part lists are refused all the same.
    for name in base, *subtypes:
        for part in schemas[name], *_listed(schemas[name], "allOf"):
            if part.get("additionalProperties") is False:
                del part["additionalProperties"]
    schema, itself = schemas[base], {"$ref": _SCHEMAS + base, EXACT: True}
    listed = schema.pop("oneOf", None) or schema.pop("anyOf", None)
    if listed:  # Left there, each would inherit itself.
        return {"allOf": [itself], "anyOf": listed}
    return {"anyOf": [*(_tagged(name, schema["discriminator"], schema) for name in subtypes), itself]}


def _tagged(name: str, discriminator: JsonObject, base: JsonObject) -> JsonObject:
    """Refer to a subtype, with the values of the tag that select it."""
    mapping, tag = _mapped(discriminator, "mapping"), discriminator["propertyName"]
    values = [value for value, target in mapping.items() if target in (name, _SCHEMAS + name)]
    allowed = _mapped(_mapped(base, "properties"), tag).get("enum")
    if not values and isinstance(allowed, list) and name not in allowed:  # The document does not say which is its.
        return {"$ref": _SCHEMAS + name}
    return {"allOf": [{"$ref": _SCHEMAS + name}], "properties": {tag: {"enum": values or [name]}}, "required": [tag]}


def _descendants(base: str, children: dict[str, list[str]]) -> list[str]:
    found = [base]
    for name in found:
        found += [child for child in dict.fromkeys(children.get(name, ())) if child not in found]
        if len(found) > MAX_SUBTYPES + 1:
            break
    return found[1:]


def _has_tag(schema: Any) -> bool:
    return isinstance(_mapped(schema, "discriminator").get("propertyName"), str)


def _mapped(node: Any, key: str) -> JsonObject:
    """Give the object under `key`, if it is one. A damaged schema is reported by the operation that uses it."""
    value = node.get(key) if isinstance(node, dict) else None
    return value if isinstance(value, dict) else {}


def _listed(node: Any, key: str) -> list[JsonObject]:
    items = node.get(key) if isinstance(node, dict) else None
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
