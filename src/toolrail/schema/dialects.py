"""A tool's parameters, as each provider takes them."""

from collections.abc import Sequence
from typing import Literal

from toolrail.errors import StrictError
from toolrail.schema.names import property_aliases
from toolrail.schema.walk import transform
from toolrail.spec import JsonObject

Dialect = Literal["openai", "anthropic", "gemini", "bedrock", "ollama", "mcp"]


def adapt(parameters: JsonObject, dialect: Dialect, *, strict: bool) -> JsonObject:
    """A copy of `parameters` that the provider takes."""
    if strict:
        raise StrictError(f"There is no strict mode for {dialect} yet.")
    return {"type": "object", "properties": {}} | transform(parameters, dict if dialect == "mcp" else _rename)


def check_caps(schemas: Sequence[JsonObject], dialect: Dialect) -> None:
    """Raise `StrictError` if one request's strict schemas are past the provider's caps."""
    if dialect in ("anthropic", "bedrock") and len(schemas) > 20:
        raise StrictError(f"{dialect} takes 20 strict tools in a request, not {len(schemas)}.")


def _rename(node: JsonObject) -> JsonObject:
    if aliases := property_aliases(node.get("properties", ())):
        node["properties"] = {aliases.get(name, name): child for name, child in node["properties"].items()}
        if "required" in node:
            node["required"] = [aliases.get(name, name) for name in node["required"]]
    return node
