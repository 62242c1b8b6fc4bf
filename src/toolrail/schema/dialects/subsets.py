"""Lists the part of JSON Schema that each provider enforces, and the caps on its size."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from toolrail.errors import StrictError
from toolrail.schema.flat import constants
from toolrail.schema.walk import nodes
from toolrail.spec import JsonObject


@dataclass(frozen=True)
class Subset:
    """A subset is what one provider's strict mode can say."""

    name: str
    constraints: frozenset[str]
    formats: frozenset[str]
    refused_in_patterns: str = ""
    most_min_items: float = float("inf")
    optional_properties: bool = True
    free_forms: bool = False
    """Whether it has maps, tuples and values of any type."""
    recursion: bool = False
    recursion_must_be_optional: bool = False
    words_beside_references: bool = False
    schema_caps: Mapping[str, int] = field(default_factory=dict)
    request_caps: Mapping[str, int] = field(default_factory=dict)

    def holds(self, keyword: str, value: Any) -> bool:
        """Tell whether the provider takes this constraint as a keyword."""
        if keyword == "format":
            return value in self.formats
        if keyword not in self.constraints or isinstance(value, bool):
            return False
        if keyword == "pattern":
            return not re.search(self.refused_in_patterns, value)
        return keyword != "minItems" or value <= self.most_min_items


_FORMATS = frozenset({"date", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "time", "uuid"})
_BOUNDS = frozenset({"maximum", "maxItems", "minimum", "minItems"})
_LOOKAROUND_OR_BACKREFERENCE = r"\(\?<?[=!]|\(\?P=|\\[1-9k]"
_BOUNDARY_OR_LARGE_REPEAT = r"\\[bB]|\{(\d*,)?\d{3,}"
_ANTHROPIC = Subset(
    "anthropic",
    constraints=frozenset({"minItems", "pattern"}),
    formats=_FORMATS | {"uri"},
    refused_in_patterns=f"{_LOOKAROUND_OR_BACKREFERENCE}|{_BOUNDARY_OR_LARGE_REPEAT}",
    most_min_items=1,
    words_beside_references=True,
    request_caps={"strict tools": 20, "optional parameters": 24, "parameters that are unions": 16},
)

SUBSETS = {
    "openai": Subset(
        "openai",
        constraints=_BOUNDS | {"exclusiveMaximum", "exclusiveMinimum", "multipleOf", "pattern"},
        formats=_FORMATS,
        refused_in_patterns=_LOOKAROUND_OR_BACKREFERENCE,
        optional_properties=False,
        recursion=True,
        schema_caps={
            "properties": 5_000,
            "levels of nesting": 10,
            "enum values": 1_000,
            "characters of names and constants": 120_000,
            "characters in an enum of over 250 values": 15_000,
        },
    ),
    "anthropic": _ANTHROPIC,
    "bedrock": replace(_ANTHROPIC, name="bedrock", request_caps={"strict tools": 20}),
    "gemini": Subset(
        "gemini",
        constraints=_BOUNDS,
        formats=frozenset({"date", "date-time", "time"}),
        free_forms=True,
        recursion=True,
        recursion_must_be_optional=True,
    ),
}


def enforce(caps: Mapping[str, int], schemas: Sequence[JsonObject], rule: str, fix: str) -> None:
    """Raise `StrictError` if strict `schemas`, taken together, are past one of `caps`."""
    counts = _measure(schemas) if caps else {}
    for what, most in caps.items():
        if counts[what] > most:
            raise StrictError(f"{rule} takes at most {most:,} {what}, and this has {counts[what]:,}. {fix}")


def _measure(schemas: Sequence[JsonObject]) -> dict[str, int]:
    """Count all that a provider caps. Each definition counts once, however often it is referred to."""
    everything = [node for schema in schemas for node in nodes(schema)]
    properties = [child for node in everything for child in node.get("properties", {}).values()]
    names = [name for node in everything for name in (*node.get("properties", ()), *node.get("$defs", ()))]
    enums = list(filter(None, map(constants, everything)))
    bodies = [body for schema in schemas for body in (schema, *schema.get("$defs", {}).values())]
    return {
        "strict tools": len(schemas),
        "properties": len(properties),
        "optional parameters": len(properties) - sum(len(node.get("required", ())) for node in everything),
        "parameters that are unions": sum("anyOf" in node for node in everything),
        "levels of nesting": max(map(_depth, bodies), default=0),
        "enum values": sum(map(len, enums)),
        "characters of names and constants": _characters(names) + sum(map(_characters, enums)),
        "characters in an enum of over 250 values": max((_characters(e) for e in enums if len(e) > 250), default=0),
    }


def _characters(values: list[Any]) -> int:
    return sum(len(str(value)) for value in values)


def _depth(node: JsonObject) -> int:
    children = [*node.get("properties", {}).values(), *node.get("anyOf", ())]
    if "items" in node:
        children.append(node["items"])
    return (node.get("type") in ("object", "array")) + max(map(_depth, children), default=0)
