"""Rewrites what several providers refuse: some property names, older keywords, and a root that is no plain object.

What a rewrite can no longer say in keywords, it says in the description.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from toolrail.schema.dialects.references import Inliner, gather
from toolrail.schema.flat import branches, constants, flatten, takes_other_keys
from toolrail.schema.foreign import modern_tuple
from toolrail.schema.walk import nodes, transform
from toolrail.spec import JsonObject

_LOGIC = ("allOf", "anyOf", "const", "enum", "not", "oneOf")


def with_note(node: JsonObject, note: str) -> JsonObject:
    """Copy `node`, with `note` in brackets at the end of its description."""
    if not note:
        return node
    return node | {"description": f"{node.get('description', '')} ({note})".lstrip()}


def spell(keywords: JsonObject) -> str:
    """Write keywords as words, such as `minimum: 1, format: "uri"`."""
    return ", ".join(f"{keyword}: {compact(value)}" for keyword, value in keywords.items())


def compact(value: Any) -> str:
    """Write JSON in the fewest tokens."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


def rename(schema: JsonObject, aliases: Mapping[str, str]) -> JsonObject:
    """Put `aliases` in place of property names. Descriptions keep the real names, which may carry the meaning."""

    def names(listed: list[str]) -> list[str]:
        return [aliases.get(name, name) for name in listed]

    def change(node: JsonObject) -> JsonObject:
        if "properties" in node:
            node["properties"] = {
                aliases.get(name, name): _labelled(child, name) if name in aliases else child
                for name, child in node["properties"].items()
            }
        if "required" in node:
            node["required"] = names(node["required"])
        for keyword in node.keys() & {"dependencies", "dependentRequired", "dependentSchemas"}:
            node[keyword] = {
                aliases.get(name, name): names(needs) if isinstance(needs, list) else needs
                for name, needs in node[keyword].items()
            }
        return node

    return transform(gather(schema), change) if aliases else schema


def _labelled(child: JsonObject | bool, name: str) -> JsonObject | bool:
    if child is False:
        return child
    return with_note({} if child is True else child, f"stands for {compact(name)}")


def modernize(schema: JsonObject) -> JsonObject:
    """Rewrite what some providers refuse a whole request for. Dispatch still enforces the original."""
    if not any(map(_is_unportable, nodes(schema))):
        return schema

    def rewrite(node: JsonObject) -> JsonObject:
        if _has_unicode_class(node):
            note = spell({"pattern": node.pop("pattern")})
            node = with_note(node, note)
        return modern_tuple(node)

    return {key: value for key, value in transform(gather(schema), rewrite).items() if key != "$schema"}


def _is_unportable(node: JsonObject) -> bool:
    is_outside_defs = "$ref" in node and not re.fullmatch(r"#/\$defs/[^/]+", str(node["$ref"]))
    return is_outside_defs or isinstance(node.get("items"), list) or _has_unicode_class(node)


def _has_unicode_class(node: JsonObject) -> bool:
    return "pattern" in node and re.search(r"(?<!\\)(\\\\)*\\[pP]", str(node["pattern"])) is not None


def plain_root(schema: JsonObject) -> JsonObject:
    """Give an object that takes all that `schema` takes. What it can no longer refuse is said in its description."""
    if schema.keys().isdisjoint(("$ref", *_LOGIC)):
        return schema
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
    """Write one alternative in short, such as `{kind: "card", number, holder?}`."""
    parts = []
    for name, child in option.get("properties", {}).items():
        values = constants(flatten(child, root))
        label = name if name in option.get("required", ()) else f"{name}?"
        parts.append(f"{label}: {compact(values[0])}" if values and len(values) == 1 else label)
    return "{" + ", ".join(parts) + "}"
