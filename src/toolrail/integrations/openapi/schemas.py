"""OpenAPI's schemas as JSON Schema 2020-12, for what a client sends."""

from typing import Any

from toolrail.errors import DefinitionError
from toolrail.schema.dialects.references import DEFINITIONS, definition_name
from toolrail.schema.walk import map_children, nodes, resolve
from toolrail.spec import JsonObject

MAX_DEFINITIONS = 500
"""Named schemas that one operation may reach. No model could be given more."""

_DROPPED = frozenset(
    {"$defs", "$id", "$schema", "definitions", "discriminator", "example", "externalDocs", "nullable"}
    | {"readOnly", "title", "writeOnly", "xml"}
)
_COMBINATORS = ("allOf", "anyOf", "oneOf")


def follow(node: Any, root: JsonObject) -> JsonObject:
    """The object that `node` is or refers to. What stands beside a reference wins."""
    seen = []
    while isinstance(node, dict) and "$ref" in node:
        if (reference := node["$ref"]) in seen:
            raise DefinitionError(f"The reference {reference!r} leads back to itself.")
        seen.append(reference)
        target = _target(reference, root)
        beside = {key: value for key, value in node.items() if key != "$ref"}
        node = target | beside if isinstance(target, dict) else target
    if not isinstance(node, dict):
        raise DefinitionError(f"Expected an object, but found {repr(node)[:50]}.")
    return node


def _target(reference: object, root: JsonObject) -> Any:
    if not (isinstance(reference, str) and reference.startswith("#/")):
        raise DefinitionError(f"The reference {reference!r} points outside the document, and is never fetched.")
    return resolve(reference, root)


class Schemas:
    """Converts the schemas of one document. A named schema is converted once, however many operations use it."""

    def __init__(self, root: JsonObject) -> None:
        self.root = root
        self._names: dict[str, str] = {}
        self._references: dict[str, str] = {}
        self._converted: dict[str, JsonObject] = {}

    def convert(self, node: JsonObject) -> JsonObject:
        """`node`, with its references pointing into the `$defs` that `with_definitions` adds."""
        kept = {key: value for key, value in node.items() if key not in _DROPPED and not key.startswith("x-")}
        if read_only := self._read_only(node):
            kept = _without(kept, read_only)
        new = map_children(kept, self.convert)
        if "$ref" in new:
            new["$ref"] = DEFINITIONS + self._name(new["$ref"])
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

    def _name(self, reference: str) -> str:
        if reference not in self._names:
            self._names[reference] = definition_name(reference, self._references)
            self._references[self._names[reference]] = reference
        return self._names[reference]

    def _definition(self, name: str) -> JsonObject:
        if name not in self._converted:
            target = _target(self._references[name], self.root)
            node = target if isinstance(target, dict) else {"allOf": [target]}
            follow(node, self.root)  # A ring of bare references says nothing, and would let any value through.
            self._converted[name] = self.convert(node)
        return self._converted[name]

    def _read_only(self, node: JsonObject) -> set[str]:
        """The properties that only the server sets, also those that `node` inherits."""
        names, seen, todo = set(), set(), [node]
        while todo:
            if not isinstance(part := todo.pop(), dict) or id(part) in seen:
                continue
            seen.add(id(part))
            _check_containers(part)
            todo += part.get("allOf", ())
            if "$ref" in part:
                todo.append(_target(part["$ref"], self.root))
            for name, child in part.get("properties", {}).items():
                if isinstance(child, dict) and (child.get("readOnly") or self._refers_to_read_only(child)):
                    names.add(name)
        return names

    def _refers_to_read_only(self, node: JsonObject) -> bool:
        target = _target(node["$ref"], self.root) if "$ref" in node else None
        return isinstance(target, dict) and bool(target.get("readOnly"))


def _check_containers(node: JsonObject) -> None:
    """What conversion relies on. The validator checks the rest."""
    for keyword, kind in ("properties", dict), ("required", list), *((name, list) for name in _COMBINATORS):
        if not isinstance(node.get(keyword, kind()), kind):
            raise DefinitionError(f"A schema's `{keyword}` must be {'a list' if kind is list else 'an object'}.")
    if not all(isinstance(name, str) for name in node.get("required", ())):
        raise DefinitionError("A schema's `required` must list names as text.")


def _without(node: JsonObject, names: set[str]) -> JsonObject:
    new = dict(node)
    if "properties" in node:
        new["properties"] = {name: child for name, child in node["properties"].items() if name not in names}
    if "required" in node:
        new["required"] = [name for name in node["required"] if name not in names]
    if "allOf" in node:
        new["allOf"] = [_without(part, names) if isinstance(part, dict) else part for part in node["allOf"]]
    return new


def _or_null(node: JsonObject) -> JsonObject:
    if isinstance(node.get("type"), str) and node.keys().isdisjoint(("$ref", "enum", *_COMBINATORS)):
        return node | {"type": [node["type"], "null"]}
    notes: JsonObject = {key: node.pop(key) for key in ("description", "default") if key in node}
    return {"anyOf": [node, {"type": "null"}], **notes}
