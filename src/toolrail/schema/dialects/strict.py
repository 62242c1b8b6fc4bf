"""Rewrites a schema into a provider's strict subset.

A strict provider can send only what the schema allows, so dropping a map or an optional property would take a choice
from the model. Each is given another form, which `conform` undoes on the way back. A schema that has no such form, or
whose forms could be confused, is refused.

| The subset lacks    | On the wire                      |
|---------------------|----------------------------------|
| optional properties | null                             |
| maps                | `[{"key": k, "value": v}, ...]`  |
| tuples              | `{"item_0": a, "item_1": b}`     |
| a constraint        | words in the description         |
"""

import json
from typing import NoReturn

from toolrail.errors import DefinitionError, StrictError
from toolrail.schema.dialects.ambiguity import Ambiguity
from toolrail.schema.dialects.portable import spell, with_note
from toolrail.schema.dialects.references import DEFINITIONS, Inliner, definition_name
from toolrail.schema.dialects.subsets import Subset, enforce
from toolrail.schema.flat import (
    ANNOTATIONS,
    Schema,
    admits_null,
    always_sent,
    branches,
    constants,
    flatten,
    is_map,
    map_values,
    split,
    takes_other_keys,
    typed,
)
from toolrail.schema.walk import nodes
from toolrail.spec import JsonObject

MAX_NODES = 50_000
MAX_DEPTH = 64

_NUMERIC = {"exclusiveMaximum", "exclusiveMinimum", "format", "maximum", "minimum", "multipleOf"}
_CONSTRAINTS_BY_TYPE = {
    "integer": _NUMERIC,
    "number": _NUMERIC,
    "string": {"contentEncoding", "contentMediaType", "contentSchema", "format", "maxLength", "minLength", "pattern"},
    "array": {"contains", "maxContains", "maxItems", "minContains", "minItems", "unevaluatedItems", "uniqueItems"},
    "object": {"dependencies", "dependentRequired", "dependentSchemas", "maxProperties", "minProperties"},
}
CONSTRAINTS = frozenset[str]().union(*_CONSTRAINTS_BY_TYPE.values())
_LOGIC = {"allOf", "anyOf", "else", "if", "not", "oneOf", "then"}
_HINTS = ("default", "deprecated", "example", "examples")

Trail = tuple[str, ...]
"""The way from the root to a subschema, as an error shows it: `(".items", "[]", ".sku")`."""


def rewrite(root: JsonObject, subset: Subset) -> JsonObject:
    """Write `root` inside `subset`, or raise a `StrictError` that names the parameter which would lose something."""
    try:
        schema = _Writer(root, subset).write_root()
    except DefinitionError as error:  # What we cannot follow, a provider may still take without `strict`.
        raise StrictError(str(error)) from None
    rule = f"A strict schema for {subset.name}"
    enforce(subset.schema_caps, [schema], rule, "Simplify the tool, or use strict=False.")
    return schema


class _Writer:
    """Writes one schema. What was shared through references stays shared."""

    def __init__(self, root: JsonObject, subset: Subset) -> None:
        self._root = root
        self._subset = subset
        self._ambiguity = Ambiguity(root, subset)
        self._inliner = Inliner(root)
        self._names: dict[str, str] = {}
        self._definitions: JsonObject = {}
        self._unfinished: dict[str, Trail] = {}
        self._written = 0
        self._recursive = False

    def write_root(self) -> JsonObject:
        options = branches({"type": "object"} | self._root, self._root)
        options = [option for option in options if option.get("type") == "object"]
        if len(options) != 1:
            self._refuse((), "they are a union", "Put the union under one parameter")
        shape = options[0]
        if shape.get("properties") == {}:
            shape = {"additionalProperties": False} | shape
        if is_map(shape) and not self._subset.free_forms:
            self._refuse((), "any name is allowed", "List the parameters, or take one of type dict[str, T]")
        schema = {"type": "object", "properties": {}} | self._explain(self._shape(shape, ()), shape)
        return schema | {"$defs": self._definitions} if self._definitions else schema

    def _write(self, node: Schema, path: Trail) -> JsonObject:
        self._written += 1
        if self._written > MAX_NODES or len(path) + len(self._unfinished) > MAX_DEPTH:
            self._refuse(path[:1], "it is too large once its references are followed", "Simplify its type")
        reference = _reference_in(node) if isinstance(node, dict) else None
        if isinstance(node, dict) and reference:
            return self._explain(self._define(node, reference, path), node)
        return self._write_out(node, path)

    def _write_out(self, node: Schema, path: Trail) -> JsonObject:
        flat = flatten(node, self._root)
        options = split(flat)
        written = self._shape(typed(flat), path) if options is None else self._union(flat, options, path)
        return self._explain(written, flat)

    def _define(self, node: JsonObject, reference: str, path: Trail) -> JsonObject:
        body = {keyword: value for keyword, value in node.items() if keyword not in ANNOTATIONS}
        key = json.dumps(body, sort_keys=True)
        if key not in self._names:
            name = self._names[key] = definition_name(reference, self._definitions)
            self._definitions[name] = {}
            self._unfinished[name] = path
            self._definitions[name] = self._write_out(body, path)
            del self._unfinished[name]
        elif self._names[key] in self._unfinished:
            self._check_recursion(self._unfinished[self._names[key]], path)
        return {"$ref": DEFINITIONS + self._names[key]}

    def _check_recursion(self, start: Trail, path: Trail) -> None:
        self._recursive = True
        steps = path[len(start) :]
        through_a_property = any(step.startswith(".") for step in steps)
        if not (self._subset.recursion and steps) or (
            self._subset.recursion_must_be_optional and not through_a_property
        ):
            self._refuse(path, "its type is recursive", "Use a flat list whose items name their parent")

    def _union(self, flat: JsonObject, options: list[Schema], path: Trail) -> JsonObject:
        written = [self._write(option, path) for option in options if branches(option, self._root)]
        if not written:
            self._refuse(path, "no value fits its schema", "Correct the schema")
        if self._ambiguity.within(flat):
            self._refuse(
                path,
                "two members of its union could not be told apart once rewritten",
                "Use separate parameters, or models that each have a Literal tag",
            )
        return {"anyOf": written}

    def _shape(self, shape: JsonObject, path: Trail) -> JsonObject:
        kind = shape.get("type")
        values = constants(shape)
        if values is not None:
            written = self._constants(shape["type"], values, path)
        elif kind == "object":
            written = self._map(shape, path) if is_map(shape) else self._object(shape, path)
        elif kind == "array":
            written = self._tuple(shape, path) if "prefixItems" in shape else self._list(shape, path)
        elif kind is None and not self._subset.free_forms:
            self._refuse(path, "it may be any value", "Give it a type")
        else:
            written = {"type": kind} if kind else {}
        return self._constrain(written, shape)

    def _constants(self, kind: str, values: list[object], path: Trail) -> JsonObject:
        if kind in ("object", "array"):
            self._refuse(path, "its constants are objects or lists", "Use strings or numbers")
        if kind == "null" or (kind == "boolean" and len(values) > 1):
            return {"type": kind}
        if kind == "boolean" and self._subset.free_forms:  # Gemini's enum holds only strings and numbers.
            return with_note({"type": kind}, spell({"const": values[0]}))
        return {"type": kind, "enum": values}

    def _list(self, shape: JsonObject, path: Trail) -> JsonObject:
        if shape.get("maxItems") == 0:
            return {"type": "array", "items": {"type": "null"}}
        return {"type": "array", "items": self._write(shape.get("items", True), (*path, "[]"))}

    def _tuple(self, shape: JsonObject, path: Trail) -> JsonObject:
        members = shape["prefixItems"]
        written = [self._write(member, (*path, f"[{index}]")) for index, member in enumerate(members)]
        if self._subset.free_forms:
            rest = shape.get("items", True)
            return {"type": "array", "prefixItems": written, "items": self._write(rest, (*path, "[]")) if rest else {}}
        bounded = shape.get("items") is False or shape.get("maxItems") == len(members)
        optional = members[shape.get("minItems", 0) :]
        if not bounded or any("default" not in flatten(member, self._root) for member in optional):
            self._refuse(path, "it is a tuple of no fixed length", "Use a list, or a model")
        return _closed({f"item_{index}": member for index, member in enumerate(written)})

    def _map(self, shape: JsonObject, path: Trail) -> JsonObject:
        values = self._write(map_values(shape), (*path, "[*]"))
        keys = flatten(shape.get("propertyNames", True), self._root)
        patterns = shape.get("patternProperties")
        if patterns and not shape.get("additionalProperties"):
            keys = flatten({"allOf": [keys, {"pattern": "|".join(patterns)}]}, self._root)
        if self._subset.free_forms:
            written = with_note({"type": "object", "additionalProperties": values or True}, self._spell(keys, "keys"))
        else:
            if not keys.keys() & {"type", "enum", "const"}:
                keys["type"] = "string"
            written = {"type": "array", "items": _closed({"key": self._write(keys, path), "value": values})}
        return with_note(written, spell({"required keys": shape["required"]}) if shape.get("required") else "")

    def _object(self, shape: JsonObject, path: Trail) -> JsonObject:
        required, is_open = shape.get("required", ()), takes_other_keys(shape)
        listed = {
            name: child for name, child in shape.get("properties", {}).items() if child is not False or name in required
        }
        if is_open and not self._subset.free_forms:
            self._refuse(path, "keys that are not listed are allowed", "Put those in a dict[str, T] of their own")
        unlisted = [name for name in required if name not in listed]
        if unlisted:
            self._refuse((*path, f".{unlisted[0]}"), "it is required but not described", "Add it to `properties`")
        written = _closed({name: self._write(child, (*path, f".{name}")) for name, child in listed.items()})
        if is_open:
            written["additionalProperties"] = self._write(map_values(shape), (*path, "[*]")) or True
        return written | self._presence(written["properties"], shape, path)

    def _presence(self, written: JsonObject, shape: JsonObject, path: Trail) -> JsonObject:
        """Give the `properties` and `required` that say, in this subset, what may be left out."""
        needed = set(always_sent(shape, self._root))
        properties = dict(written)
        for name, child in written.items():
            if name not in needed and not self._subset.optional_properties:
                properties[name] = self._omissible(child, shape["properties"][name], (*path, f".{name}"))
                needed.add(name)
            elif name in needed and self._subset.recursion_must_be_optional and self._leads_back(child):
                properties[name] = self._explain(with_note(child, "required"), {})
                needed.remove(name)
        return {"properties": properties, "required": [name for name in properties if name in needed]}

    def _omissible(self, written: JsonObject, node: Schema, path: Trail) -> JsonObject:
        """Write an optional property for a provider that wants every property sent."""
        flat = flatten(node, self._root)
        if admits_null(node, self._root):
            if "default" not in flat:
                self._refuse(path, "null and leaving it out would look the same", "Give it a plain default")
            return written
        body = {keyword: value for keyword, value in written.items() if keyword != "description"}
        nullable = {"anyOf": [*body.get("anyOf", [body]), {"type": "null"}]}
        words = {keyword: value for keyword, value in written.items() if keyword == "description"}
        return with_note(nullable | words, "null for the default" if "default" in flat else "null to leave it out")

    def _leads_back(self, written: JsonObject) -> bool:
        """Tell whether `written` refers to a definition that it is itself a part of."""
        todo, seen = [written] if self._recursive else [], set[str]()
        while todo:
            names = {node["$ref"].removeprefix(DEFINITIONS) for node in nodes(todo.pop()) if "$ref" in node} - seen
            if names & self._unfinished.keys():
                return True
            seen |= names
            todo += [self._definitions[name] for name in names]
        return False

    def _constrain(self, written: JsonObject, shape: JsonObject) -> JsonObject:
        """Add the shape's constraints: as keywords where the provider has them, else as words."""
        kind = shape.get("type")
        relevant = _LOGIC.union(CONSTRAINTS if kind is None else _CONSTRAINTS_BY_TYPE.get(kind, ()))
        constraints = {keyword: value for keyword, value in shape.items() if keyword in relevant}
        if (kind, written.get("type")) == ("array", "object"):
            constraints = {key: value for key, value in constraints.items() if key not in ("minItems", "maxItems")}
        held = {
            keyword: value
            for keyword, value in constraints.items()
            if kind == written.get("type") and self._subset.holds(keyword, value)
        }
        rest = {keyword: value for keyword, value in constraints.items() if keyword not in held}
        return with_note(written | held, spell(self._inliner.inline(rest)))

    def _explain(self, written: JsonObject, source: JsonObject) -> JsonObject:
        """Add the source's description, and its default and examples as words."""
        text = " ".join(filter(None, [source.get("description"), written.get("description")]))
        hints = {keyword: source[keyword] for keyword in _HINTS if source.get(keyword) is not None}
        explained = with_note({"description": text} if text else {}, spell(hints))
        if explained and "$ref" in written and not self._subset.words_beside_references:
            written = {"anyOf": [{"$ref": written["$ref"]}]}
        return written | explained

    def _spell(self, node: JsonObject, label: str) -> str:
        return spell({label: self._inliner.inline(node)}) if node else ""

    def _refuse(self, path: Trail, problem: str, fix: str) -> NoReturn:
        subject = f"Parameter `{''.join(path).removeprefix('.')}`" if path else "The parameters"
        raise StrictError(f"{subject} cannot be strict for {self._subset.name}: {problem}. {fix}, or use strict=False.")


def _reference_in(node: JsonObject) -> str | None:
    parts = (part for part in (node, *node.get("allOf", ())) if isinstance(part, dict))
    return next((part["$ref"] for part in parts if "$ref" in part), None)


def _closed(properties: JsonObject) -> JsonObject:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}
