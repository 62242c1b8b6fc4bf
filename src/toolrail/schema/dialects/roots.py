"""Makes the root of a schema the plain object that every provider asks for."""

from toolrail.schema.dialects.flat import branches, constants, flatten
from toolrail.schema.dialects.notes import compact, spell, with_note
from toolrail.schema.dialects.references import Inliner, gather
from toolrail.schema.shapes import takes_other_keys
from toolrail.spec import JsonObject

_LOGIC = ("allOf", "anyOf", "const", "enum", "not", "oneOf")


def plain_root(schema: JsonObject) -> JsonObject:
    """An object that takes all that `schema` takes. What it can no longer refuse is said in its description."""
    root = gather(schema)
    flat = flatten(root, root)
    options = [option for option in branches(root, root) if option.get("type", "object") == "object"]
    merged = options[0] if len(options) == 1 else _any_of(options)
    plain = {"type": "object", "properties": {}} | {key: value for key, value in merged.items() if key not in _LOGIC}
    plain |= {keyword: flat[keyword] for keyword in ("description", "$defs") if keyword in flat}
    if len(options) > 1:
        return gather(with_note(plain, "send one of: " + " or ".join(_outline(option, root) for option in options)))
    return gather(with_note(plain, spell(Inliner(root).inline({key: merged[key] for key in _LOGIC if key in merged}))))


def _any_of(options: list[JsonObject]) -> JsonObject:
    variants: dict[str, dict[str, JsonObject]] = {}
    for option in options:
        for name, child in option.get("properties", {}).items():
            variants.setdefault(name, {})[compact(child)] = child
    properties = {name: list(found.values()) for name, found in variants.items()}
    merged: JsonObject = {
        "properties": {name: found[0] if len(found) == 1 else {"anyOf": found} for name, found in properties.items()},
        "required": [name for name in properties if all(name in option.get("required", ()) for option in options)],
    }
    return merged | {"additionalProperties": any(map(takes_other_keys, options))}


def _outline(option: JsonObject, root: JsonObject) -> str:
    """One alternative in short: `{kind: "card", number, holder?}`."""
    parts = []
    for name, child in option.get("properties", {}).items():
        values = constants(flatten(child, root))
        label = name if name in option.get("required", ()) else f"{name}?"
        parts.append(f"{label}: {compact(values[0])}" if values and len(values) == 1 else label)
    return "{" + ", ".join(parts) + "}"
