"""Builds a request's fields. The user's settings join what we send, and neither silently replaces the other."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from toolrail.formats.wire import without_nulls
from toolrail.models.base import Request
from toolrail.spec import JsonObject, ToolSpec

_OPEN_MODELS = r"(?i)qwen|llama|glm|gpt-oss|minimax|deepseek|amazon\.nova"


def with_settings(settings: Mapping[str, Any], tools: list[JsonObject], **fields: Any) -> JsonObject:
    """Build a request from the settings and our fields. The provider's own tools, in the settings, join ours.

    One that has a function's name, such as Anthropic's `memory`, is that function's definition.
    """
    extra = dict(settings.get("extra_body") or {})
    theirs = [*(settings.get("tools") or ()), *extra.pop("tools", ())]
    named = {tool.get("name") for tool in theirs if isinstance(tool, Mapping)} - {None}
    ours = [tool for tool in tools if tool.get("name") not in named] if named else tools
    return without_nulls(
        {**settings, **without_nulls(fields), "tools": ours + theirs or None, "extra_body": extra or None}
    )


def renamed(settings: Mapping[str, Any], old: str, new: str) -> JsonObject:
    return {new if key == old else key: value for key, value in settings.items()}


def joined(*texts: str | None) -> str | None:
    return "\n\n".join(filter(None, texts)) or None


def has_called(request: Request) -> bool:
    """Tell whether the model has just had results. A choice in the settings that forces a call then gives way."""
    return bool(request.messages) and request.messages[-1]["role"] == "tool"


def readable_by(model: str, specs: Sequence[ToolSpec]) -> Sequence[ToolSpec]:
    """Return the tools as this model can read them.

    Open models read a schema as text, and miss what stands behind a `$ref`, or send it as a string. For them each
    reference is replaced by its target, unless it is recursive.
    """
    return list(map(_inlined, specs)) if re.search(_OPEN_MODELS, model) else specs


def _inlined(spec: ToolSpec) -> ToolSpec:
    if "$defs" not in spec.parameters:
        return spec
    if "inlined" not in spec.memo:
        from toolrail.schema.dialects.references import Inliner, gather

        spec.memo["inlined"] = replace(spec, parameters=gather(Inliner(spec.parameters).inline(spec.parameters)))
    inlined: ToolSpec = spec.memo["inlined"]
    return inlined
