"""The forms that a value may take under a JSON Schema, with references and combinators worked out."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from toolrail.schema.names import property_aliases
from toolrail.schema.walk import resolve
from toolrail.spec import JsonObject

MAX_FORMS = 1000
"""Past this many combinations a value is left to the validator, unrepaired."""

_ALL_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")
_ADDS_PROPERTIES = ("unevaluatedProperties", "dependentSchemas", "then", "else")


@dataclass(eq=False)
class Shape:
    """A subschema. Its forms are worked out on first use, which is what ends a recursive one."""

    node: Any
    root: JsonObject
    known: dict[int, "Shape"] = field(default_factory=dict)

    def child(self, node: Any) -> "Shape":
        return self.known.get(id(node)) or self.known.setdefault(id(node), Shape(node, self.root, self.known))

    @cached_property
    def forms(self) -> list["Form"]:
        return [Form(node, self) for node in self._expand(self.node, ())]

    @cached_property
    def takes_null(self) -> bool:
        return any("null" in form.types and (form.choices is None or None in form.choices) for form in self.forms)

    def _expand(self, node: Any, following: tuple[str, ...]) -> list[JsonObject]:
        if not isinstance(node, dict):
            return [] if node is False else [{}]
        factors = [self._expand(part, following) for part in node.get("allOf", ())]
        if isinstance(reference := node.get("$ref"), str) and reference not in following:
            factors.append(self._expand(resolve(reference, self.root), (*following, reference)))
        for keyword in ("anyOf", "oneOf"):
            if keyword in node:
                factors.append([form for option in node[keyword] for form in self._expand(option, following)])
        forms = [node]
        for factor in factors:
            if len(forms) * len(factor) > MAX_FORMS:
                return [{}]
            forms = [_both(left, right) for left in forms for right in factor]
        return forms


class Form:
    """One alternative of a shape."""

    def __init__(self, node: JsonObject, shape: Shape) -> None:
        self.types = _types(node)
        self.choices: list[Any] | None = [node["const"]] if "const" in node else node.get("enum")
        self.format: str | None = node.get("format")
        self.required: list[str] = node.get("required", [])
        self.properties = {name: shape.child(child) for name, child in node.get("properties", {}).items()}
        self.has_aliases = bool(property_aliases(self.properties))
        self.keys = shape.child(node["propertyNames"]) if "propertyNames" in node else None
        holds_json = node.get("contentMediaType") == "application/json" and "contentEncoding" not in node
        self.content = shape.child(node["contentSchema"]) if holds_json and "contentSchema" in node else None
        self.extra = None if (extra := _extra(node, shape)) is False else shape.child(extra)
        if self.extra is None:
            self.properties |= {name: shape.child(True) for name in self.required if name not in self.properties}
        items = node.get("items", True)
        self.prefix = [
            shape.child(item) for item in (items if isinstance(items, list) else node.get("prefixItems", ()))
        ]
        self.items = shape.child(True if isinstance(items, list) else items)


def _types(node: JsonObject) -> tuple[str, ...]:
    declared = node.get("type", _ALL_TYPES)
    return (declared,) if isinstance(declared, str) else tuple(declared)


def takes_other_keys(node: JsonObject, *, is_root: bool = False) -> bool:
    """Whether an object may have keys that it does not list. One that lists some has to say so, or they are typos.

    At the root, an empty list of properties means a tool that takes nothing.
    """
    lists_properties = node.get("properties") or (is_root and "properties" in node)
    unsaid = not lists_properties or any(node.get(keyword) for keyword in _ADDS_PROPERTIES)
    return node.get("additionalProperties", unsaid) is not False or bool(node.get("patternProperties"))


def _extra(node: JsonObject, shape: Shape) -> Any:
    """The schema of keys that `properties` does not list, or False."""
    if patterns := node.get("patternProperties"):
        is_map = len(patterns) == 1 and not node.get("additionalProperties") and not node.get("properties")
        return next(iter(patterns.values())) if is_map else True
    return takes_other_keys(node, is_root=shape.node is shape.root) and node.get("additionalProperties", True)


def _both(left: JsonObject, right: JsonObject) -> JsonObject:
    """Enough of "both hold" to guide repairs. The validator has the last word."""
    merged = left | right
    if "properties" in left and "properties" in right:
        ours, theirs = left["properties"], right["properties"]
        merged["properties"] = (
            ours | theirs | {name: {"allOf": [ours[name], theirs[name]]} for name in ours if name in theirs}
        )
    if "required" in left and "required" in right:
        merged["required"] = list(dict.fromkeys(left["required"] + right["required"]))
    if "type" in left and "type" in right:
        ours, theirs = ({*_types(node), *["integer"] * ("number" in _types(node))} for node in (left, right))
        merged["type"] = [name for name in _ALL_TYPES if name in ours & theirs]
    return merged
