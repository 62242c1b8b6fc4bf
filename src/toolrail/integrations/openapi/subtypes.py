"""A schema with a `discriminator` stands for the schemas that extend it, which JSON Schema has to spell out."""

from collections import defaultdict
from typing import Any

from toolrail.spec import JsonObject

MAX_SUBTYPES = 50
"""A base with more, such as the root of all an API's entities, is offered alone."""

EXACT = "x-toolrail-exact"
"""Marks a reference that means the base itself, and not any of its subtypes."""

_SCHEMAS = "#/components/schemas/"


def add_unions(root: JsonObject) -> dict[str, str]:
    """Add a schema to `root` for the union of each base's subtypes. Returns their references, by their bases'."""
    components = root.get("components")
    if not (isinstance(components, dict) and isinstance(schemas := components.get("schemas"), dict)):
        return {}
    children: dict[str, list[str]] = defaultdict(list)
    for name, schema in schemas.items():
        for part in _listed(schema, "allOf"):
            if isinstance(reference := part.get("$ref"), str):
                children[reference.removeprefix(_SCHEMAS)].append(name)
                part[EXACT] = True
    unions = {}
    for base, schema in list(schemas.items()):
        if _has_tag(schema) and 0 < len(subtypes := _descendants(base, children)) <= MAX_SUBTYPES:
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
    if listed := schema.pop("oneOf", None) or schema.pop("anyOf", None):  # Left there, each would inherit itself.
        return {"allOf": [itself], "anyOf": listed}
    return {"anyOf": [*(_tagged(name, schema["discriminator"], schema) for name in subtypes), itself]}


def _tagged(name: str, discriminator: JsonObject, base: JsonObject) -> JsonObject:
    """The subtype, with the values of the tag that select it."""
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
    """The object under `key`, if it is one. A damaged schema is reported by the operation that uses it."""
    return value if isinstance(node, dict) and isinstance(value := node.get(key), dict) else {}


def _listed(node: Any, key: str) -> list[JsonObject]:
    items = node.get(key) if isinstance(node, dict) else None
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
