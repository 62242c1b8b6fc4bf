"""Merges away a schema node's references and combinators.

JSON Schema can say one thing in many ways: by `$ref`, by `allOf`, or by a list of types. Repairs, dialects and the
linter all need it said in one way. A flat node means exactly what its source did, so keywords that cannot be merged are
kept and never overwritten. Only one level is flattened at a time, since a schema may be recursive.
"""

from types import NoneType
from typing import Any

from toolrail.errors import DefinitionError
from toolrail.schema.foreign import modern_tuple
from toolrail.schema.walk import resolve
from toolrail.spec import JsonObject

Schema = JsonObject | bool

KINDS = {
    dict: "object",
    list: "array",
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    NoneType: "null",
}
"""The JSON type of each Python type that parsing gives."""

ANNOTATIONS = frozenset(
    {"$anchor", "$comment", "$defs", "$id", "$schema", "default", "definitions", "deprecated", "description"}
    | {"discriminator", "example", "examples", "nullable", "readOnly", "title", "writeOnly"}
)
"""Keywords that allow and refuse nothing."""

MAX_BRANCHES = 2_000

_ADDS_PROPERTIES = ("unevaluatedProperties", "dependentSchemas", "then", "else")
_SHAPING = frozenset({"$ref", "allOf", "anyOf", "const", "enum", "items", "oneOf", "prefixItems", "properties", "type"})


def flatten(node: Schema, root: JsonObject) -> JsonObject:
    """Make one node that says what `node` does together with its `$ref` and `allOf`. Its children stay as they are.

    Where two parts disagree on a keyword that cannot be merged, the second stays behind in `allOf`.
    """
    flat: JsonObject = {}
    todo, followed = [node], set()
    while todo:
        part = todo.pop()
        if isinstance(part, bool):
            part = {} if part else {"enum": []}
        todo += reversed(part.get("allOf", ()))
        if "$ref" in part and part["$ref"] not in followed:
            followed.add(part["$ref"])
            todo.append(resolve(part["$ref"], root))
        for keyword, value in modern_tuple(dict(part)).items():
            if keyword not in ("$ref", "allOf"):
                _merge(flat, keyword, value)
    return flat


def split(flat: JsonObject) -> list[Schema] | None:
    """Give the alternatives of a flat node that is a union, by `anyOf`, `oneOf` or several types, or else None."""
    rules = {keyword: value for keyword, value in flat.items() if keyword not in ANNOTATIONS}
    for keyword in ("anyOf", "oneOf"):
        # Alternatives such as `{"required": ["a"]}` are a constraint on one shape, not several shapes.
        if any(isinstance(option, bool) or _SHAPING & option.keys() for option in rules.get(keyword, ())):
            options = rules.pop(keyword)
            return [{"allOf": [option, rules]} if rules else option for option in options]
    types = _types(flat)
    return None if types is None or len(types) == 1 else [rules | {"type": name} for name in types]


def branches(node: Schema, root: JsonObject) -> list[JsonObject]:
    """List every alternative that `node` allows, flattened. Each has one `type`, or none if it allows any."""
    found: list[JsonObject] = []
    todo, seen = [node], {}
    while todo:
        option = todo.pop()
        if id(option) in seen:
            continue
        seen[id(option)] = option  # Held, so that its id is not used again.
        if len(seen) > MAX_BRANCHES:
            raise DefinitionError(f"A union has more than {MAX_BRANCHES:,} alternatives.")
        flat = flatten(option, root)
        options = split(flat)
        if options is None:
            found.append(typed(flat))
        else:
            todo += reversed(options)
    return found


def typed(flat: JsonObject) -> JsonObject:
    """Give a flat node that is no union its `type` as one name, and only the constants of that type."""
    types = _types(flat)
    if types is None:
        return flat
    node = flat | {"type": types[0]}
    if "enum" in node:
        node["enum"] = [value for value in node["enum"] if _has_type(value, types[0])]
    return node


def constants(shape: JsonObject) -> list[Any] | None:
    """Give the only values that a node allows, if it lists them."""
    return [shape["const"]] if "const" in shape else shape.get("enum")


def always_sent(shape: JsonObject, root: JsonObject) -> list[str]:
    """Name an object's required properties, and its tags (`kind: Literal["cat"] = "cat"`), which tell it apart."""
    required = set(shape.get("required", ()))
    listed = shape.get("properties", {})
    return [name for name in listed if name in required or _is_tag(flatten(listed[name], root))]


def admits_null(node: Schema, root: JsonObject) -> bool:
    """Tell whether null is one of the values that `node` allows."""
    return any(shape.get("type", "null") == "null" for shape in branches(node, root))


def takes_other_keys(node: JsonObject, *, is_root: bool = False) -> bool:
    """Tell whether an object may have keys that it does not list. One that lists some must say so, or they are typos.

    At the root, an empty list of properties means a tool that takes nothing.
    """
    lists_properties = node.get("properties") or (is_root and "properties" in node)
    unsaid = not lists_properties or any(node.get(keyword) for keyword in _ADDS_PROPERTIES)
    return node.get("additionalProperties", unsaid) is not False or bool(node.get("patternProperties"))


def is_map(shape: JsonObject) -> bool:
    """Tell whether a node is an object whose keys are all free."""
    return shape.get("type") == "object" and not shape.get("properties") and takes_other_keys(shape)


def map_values(shape: JsonObject) -> Schema:
    """Give the schema of a map's values."""
    options = list(shape.get("patternProperties", {}).values())
    if shape.get("additionalProperties", False) is not False:
        options.append(shape["additionalProperties"])
    return {"anyOf": options} if len(options) > 1 else next(iter(options), True)


def _is_tag(flat: JsonObject) -> bool:
    return "default" in flat and constants(flat) == [flat["default"]]


def _types(flat: JsonObject) -> list[str] | None:
    declared = type_names(flat["type"]) if "type" in flat else None
    values = constants(flat)
    if values is not None:
        names = declared if declared is not None else dict.fromkeys(map(_type_of, values))
        return [name for name in names if any(_has_type(value, name) for value in values)]
    if declared is None and flat.keys() & {"properties", "additionalProperties", "patternProperties"}:
        return ["object"]
    if declared is None and flat.keys() & {"items", "prefixItems"}:
        return ["array"]
    return declared


def _type_of(value: Any) -> str:
    return KINDS.get(type(value), "array")


def _has_type(value: Any, name: str) -> bool:
    found = _type_of(value)
    if name == "integer" and isinstance(value, float):
        return value.is_integer()
    return found == name or (found, name) == ("integer", "number")


def _merge(flat: JsonObject, keyword: str, value: Any) -> None:
    if keyword not in flat or flat[keyword] == value:
        flat[keyword] = value
        return
    held = flat[keyword]
    match keyword:
        case "properties":
            shared = {name: {"allOf": [held[name], value[name]]} for name in held if name in value}
            flat[keyword] = held | value | shared
        case "items":
            flat[keyword] = {"allOf": [held, value]}
        case "required":
            flat[keyword] = list(dict.fromkeys([*held, *value]))
        case "enum":
            flat[keyword] = [constant for constant in held if constant in value]
        case "type":
            both = [name for name in _with_integer(held) if name in _with_integer(value)]
            flat[keyword] = [name for name in both if name != "integer" or "number" not in both]
        case "description":
            flat[keyword] = f"{held}\n{value}"
        case _ if keyword not in ANNOTATIONS:
            flat.setdefault("allOf", []).append({keyword: value})


def type_names(types: str | list[str]) -> list[str]:
    """Give the value of a `type` keyword as a list."""
    return [types] if isinstance(types, str) else types


def _with_integer(types: str | list[str]) -> list[str]:
    names = type_names(types)
    return [*names, "integer"] if "number" in names and "integer" not in names else names
