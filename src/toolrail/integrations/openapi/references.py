"""References within a document. One that leads outside it is never fetched."""

from collections.abc import Iterator, Sequence
from typing import Any

from toolrail.errors import DefinitionError
from toolrail.schema.walk import resolve
from toolrail.spec import JsonObject

COMBINATORS = ("allOf", "anyOf", "oneOf")


def follow(node: Any, root: JsonObject) -> JsonObject:
    """Give the object that `node` is or refers to. What stands beside a reference wins."""
    seen = []
    while isinstance(node, dict) and "$ref" in node:
        reference = node["$ref"]
        if reference in seen:
            raise DefinitionError(f"The reference {reference!r} leads back to itself.")
        seen.append(reference)
        target = target_of(reference, root)
        beside = {key: value for key, value in node.items() if key != "$ref"}
        node = target | beside if isinstance(target, dict) else target
    if not isinstance(node, dict):
        raise DefinitionError(f"Expected an object, but found {repr(node)[:50]}.")
    return node


def target_of(reference: object, root: JsonObject) -> Any:
    if not (isinstance(reference, str) and reference.startswith("#/")):
        raise DefinitionError(f"The reference {reference!r} points outside the document, and is never fetched.")
    return resolve(reference, root)


def parts_of(schema: Any, root: JsonObject, through: Sequence[str] = ("allOf",)) -> Iterator[JsonObject]:
    """Yield `schema`, then the schemas that describe the same value through `$ref` and these keywords."""
    seen, todo = set(), [schema]
    while todo:
        part = todo.pop()
        if not isinstance(part, dict) or id(part) in seen:
            continue
        seen.add(id(part))
        _check_containers(part)
        yield part
        for keyword in through:
            todo += part.get(keyword, ())
        if "$ref" in part:
            todo.append(target_of(part["$ref"], root))


def _check_containers(node: JsonObject) -> None:
    """Check what conversion relies on. The validator checks the rest."""
    for keyword, kind in ("properties", dict), ("required", list), *((name, list) for name in COMBINATORS):
        if not isinstance(node.get(keyword, kind()), kind):
            raise DefinitionError(f"A schema's `{keyword}` must be {'a list' if kind is list else 'an object'}.")
    if not all(isinstance(name, str) for name in node.get("required", ())):
        raise DefinitionError("A schema's `required` must list names as text.")
