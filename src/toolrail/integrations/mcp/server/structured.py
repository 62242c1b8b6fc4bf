"""A tool's output schema, and structured content that always fits it."""

from collections.abc import Iterator
from contextlib import suppress
from functools import lru_cache
from typing import Any

import jsonschema_rs
from pydantic_core import from_json

from toolrail.calls import ToolResult
from toolrail.integrations.mcp.client.remote import TEXT
from toolrail.schema.signatures.signature import Signature
from toolrail.schema.walk import transform
from toolrail.spec import JsonObject

_TEXT_SCHEMA = {"type": "string", "description": "Stands in for a result that was cut short or has another shape."}
_PLAIN_OBJECT = {"type", "description", "properties", "required", "additionalProperties", "$defs"}
_PLAIN_OBJECT |= {"$schema", "definitions", "title"}


class OutputSchema:
    """An object keeps its fields, and any other value goes under `result`, since older clients take only objects.

    A client rejects content that does not fit, and a write that has happened must not look as if it had failed. So the
    schema also admits the bare text.
    """

    def __init__(self, returns: JsonObject) -> None:
        root = transform(returns, _without_zoned_format)
        is_object = root.get("type") == "object" and root.keys() <= _PLAIN_OBJECT
        self.is_wrapped = not is_object or TEXT in root.get("properties", ())
        if self.is_wrapped:
            definitions = {"$defs": root.pop("$defs")} if "$defs" in root else {}
            root = {"type": "object", "properties": {"result": root}, "required": ["result"], **definitions}
        root["properties"] = {**root.get("properties", {}), TEXT: _TEXT_SCHEMA}
        required = root.pop("required", None)
        if required:
            root["anyOf"] = [{"required": required}, {"required": [TEXT]}]
        self.schema = root
        self._validator = jsonschema_rs.validator_for(root, offline=True, validate_formats=True)

    def content_of(self, result: ToolResult) -> Any:
        """Read from what the model sees, never from `output`, which may hold what middleware has redacted."""
        for value in _readings(result):
            content = {"result": value} if self.is_wrapped else value
            if self._validator.is_valid(content):
                return content
        return {TEXT: result.content}


@lru_cache(maxsize=4096)
def output_of(signature: Signature) -> OutputSchema | None:
    """Describe what a tool returns, or give None if that cannot be done."""
    try:
        return OutputSchema(signature.output_schema) if signature.output_schema else None
    except ValueError:  # A pattern in Python's own dialect, say.
        return None


def _readings(result: ToolResult) -> Iterator[Any]:
    """Yield what the content may stand for: JSON, or the bare text of a string or of bytes."""
    # A date that comes back from the journal is a string too, but its content is JSON.
    if type(result.output) is not str or result.content == f'"{result.output}"':
        with suppress(ValueError):
            yield from_json(result.content, allow_inf_nan=False)
    yield result.content


def _without_zoned_format(node: JsonObject) -> JsonObject:
    """These formats demand a time zone, which Python's values need not have."""
    if node.get("format") in ("date-time", "time"):
        del node["format"]
    return node
