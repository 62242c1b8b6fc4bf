"""Writes a tool's parameters as each provider takes them.

Each provider takes a different part of JSON Schema, and may refuse a whole request for one keyword. What is sent must
still mean what the original does. So what a provider cannot say is put into words or into another form, and dispatch
always enforces the original. The strict rewriters load on use, since most programs ask only for a plain schema.
"""

import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Literal

from toolrail.errors import StrictError
from toolrail.schema.dialects import portable
from toolrail.schema.names import SAFE_PROPERTY, schema_aliases
from toolrail.schema.walk import transform
from toolrail.spec import JsonObject

Dialect = Literal["openai", "anthropic", "gemini", "bedrock", "ollama", "mcp"]

# Bedrock's rule is that of whichever model it hosts, so it gets the narrowest.
_PROPERTY_NAMES = {"anthropic": r"[A-Za-z0-9_.-]{1,64}", "bedrock": SAFE_PROPERTY, "gemini": SAFE_PROPERTY}


def adapt(parameters: JsonObject, dialect: Dialect, *, strict: bool) -> JsonObject:
    """Give a schema that the provider takes, and that means what `parameters` does. `parameters` is not changed.

    With `strict` it lies inside the subset that the provider enforces, or `StrictError` says what stands in the way.
    """
    schema = portable.rename(parameters, renamed(parameters, dialect))
    if dialect != "mcp":
        schema = portable.modernize(schema)
    if strict:
        return _strict(schema, dialect)
    if dialect == "mcp":
        return transform(schema, dict) | {"type": "object"}
    schema = portable.plain_root(schema)
    if dialect == "gemini":
        with suppress(StrictError):  # Strict or not, Gemini documents one subset. Outside it we send what we have.
            return _strict(schema, dialect)
    schema = schema | {"type": "object", "properties": schema.get("properties", {})}
    if dialect == "ollama":
        from toolrail.schema.dialects import ollama

        return ollama.rewrite(schema)
    return transform(schema, _complete if dialect == "openai" else dict)


def check_caps(schemas: Sequence[JsonObject], dialect: Dialect) -> None:
    """Raise `StrictError` if the strict schemas of one request are together past the provider's caps."""
    if not schemas:
        return
    from toolrail.schema.dialects.subsets import SUBSETS, enforce

    if dialect in SUBSETS:
        rule = f"A strict request to {dialect}"
        enforce(SUBSETS[dialect].request_caps, schemas, rule, "Offer fewer tools, or use strict=False.")


def renamed(parameters: JsonObject, dialect: Dialect) -> dict[str, str]:
    """Give the stand-in for each property name that the provider refuses."""
    if dialect not in _PROPERTY_NAMES:
        return {}
    aliases = schema_aliases(parameters)
    return {name: alias for name, alias in aliases.items() if not re.fullmatch(_PROPERTY_NAMES[dialect], name)}


def _strict(schema: JsonObject, dialect: Dialect) -> JsonObject:
    from toolrail.schema.dialects.strict import rewrite
    from toolrail.schema.dialects.subsets import SUBSETS

    if dialect not in SUBSETS:
        raise StrictError(f"{dialect} has no strict mode. Leave `strict` out: arguments are validated all the same.")
    return rewrite(schema, SUBSETS[dialect])


def _complete(node: JsonObject) -> JsonObject:
    """OpenAI drops an object that has no `properties`, and refuses an array that has no `items`."""
    types = node.get("type", ())
    if "object" in types:
        node.setdefault("properties", {})
    if "array" in types:
        node.setdefault("items", {})
    return node
