"""The one walker over JSON Schema. It tells keywords from property names, so a parameter may be called `title`."""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from toolrail.errors import DefinitionError
from toolrail.spec import JsonObject

_HOLDS_SCHEMAS = frozenset(
    {"additionalProperties", "allOf", "anyOf", "contains", "contentSchema", "else", "if", "items", "not", "oneOf"}
    | {"additionalItems", "prefixItems", "propertyNames", "then", "unevaluatedItems", "unevaluatedProperties"}
)
_NAMES_SCHEMAS = frozenset({"$defs", "definitions", "dependentSchemas", "patternProperties", "properties"})


def map_children(node: JsonObject, change: Callable[[JsonObject], JsonObject]) -> JsonObject:
    """A copy of `node` with `change` applied to each of its direct subschemas."""

    def apply(child: Any) -> Any:
        if isinstance(child, list):
            return [apply(item) for item in child]
        return change(child) if isinstance(child, dict) else child

    copy = dict(node)
    for keyword, value in node.items():
        if keyword in _HOLDS_SCHEMAS:
            copy[keyword] = apply(value)
        elif keyword in _NAMES_SCHEMAS and isinstance(value, dict):
            copy[keyword] = {name: apply(child) for name, child in value.items()}
    return copy


def transform(node: JsonObject, change: Callable[[JsonObject], JsonObject]) -> JsonObject:
    """Rebuild a schema from its leaves up. `change` gets a copy of each node, which it may edit."""
    return change(map_children(node, lambda child: transform(child, change)))


def nodes(root: JsonObject) -> Iterator[JsonObject]:
    """Every subschema, and the root. References are not followed."""
    todo: list[Any] = [root]
    while todo:
        node = todo.pop()
        if isinstance(node, list):
            todo += node
        elif isinstance(node, dict):
            yield node
            for keyword, value in node.items():
                if keyword in _HOLDS_SCHEMAS:
                    todo.append(value)
                elif keyword in _NAMES_SCHEMAS and isinstance(value, dict):
                    todo += value.values()


def resolve(reference: str, root: JsonObject) -> Any:
    """What a local `$ref` points at."""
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
