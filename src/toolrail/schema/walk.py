"""Walks a JSON Schema. It tells keywords from property names, so a parameter may be called `title`."""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from toolrail.errors import DefinitionError
from toolrail.spec import JsonObject

_HOLDS_SCHEMAS = frozenset(
    {"additionalProperties", "allOf", "anyOf", "contains", "contentSchema", "else", "if", "items", "not", "oneOf"}
    | {"additionalItems", "prefixItems", "propertyNames", "then", "unevaluatedItems", "unevaluatedProperties"}
)
_NAMES_SCHEMAS = frozenset(
    {"$defs", "definitions", "dependencies", "dependentSchemas", "patternProperties", "properties"}
)
_BRANCHES = _HOLDS_SCHEMAS | _NAMES_SCHEMAS


def map_children(node: JsonObject, change: Callable[[JsonObject], JsonObject]) -> JsonObject:
    """Copy `node`, with `change` applied to each of its direct subschemas."""
    copy = dict(node)
    for keyword, value in node.items():
        if keyword in _HOLDS_SCHEMAS:
            copy[keyword] = _apply(change, value)
        elif keyword in _NAMES_SCHEMAS and isinstance(value, dict):
            copy[keyword] = {name: _apply(change, child) for name, child in value.items()}
    return copy


def _apply(change: Callable[[JsonObject], JsonObject], child: Any) -> Any:
    if isinstance(child, dict):
        return change(child)
    return [_apply(change, item) for item in child] if isinstance(child, list) else child


def children(node: JsonObject) -> Iterator[tuple[tuple[str | int, ...], JsonObject]]:
    """Yield each direct subschema, with the steps that lead to it."""
    for keyword, value in node.items():
        if keyword in _HOLDS_SCHEMAS and isinstance(value, dict):
            yield (keyword,), value
        elif keyword in _HOLDS_SCHEMAS and isinstance(value, list):
            yield from (((keyword, place), child) for place, child in enumerate(value) if isinstance(child, dict))
        elif keyword in _NAMES_SCHEMAS and isinstance(value, dict):
            yield from (((keyword, name), child) for name, child in value.items() if isinstance(child, dict))


def transform(node: JsonObject, change: Callable[[JsonObject], JsonObject]) -> JsonObject:
    """Rebuild a schema from its leaves up. `change` gets a copy of each node, which it may edit."""

    def visit(each: JsonObject) -> JsonObject:
        return change(dict(each) if _BRANCHES.isdisjoint(each) else map_children(each, visit))

    return visit(node)


def nodes(root: JsonObject) -> Iterator[JsonObject]:
    """Yield the root and every subschema. References are not followed."""
    todo = [root]
    while todo:
        node = todo.pop()
        yield node
        if not _BRANCHES.isdisjoint(node):
            todo += [child for _, child in children(node)]


def resolve(reference: str, root: JsonObject) -> Any:
    """Find what a local `$ref` points at, or raise `DefinitionError`."""
    if reference != "#" and not reference.startswith("#/"):
        raise DefinitionError(f"The reference {reference!r} is not a pointer into the schema, and is never fetched.")
    target: Any = root
    try:
        for token in reference.split("/")[1:]:
            name = unquote(token).replace("~1", "/").replace("~0", "~")
            target = target[int(name) if isinstance(target, list) else name]
    except (LookupError, TypeError, ValueError):
        raise DefinitionError(f"The reference {reference!r} points at nothing.") from None
    return target
