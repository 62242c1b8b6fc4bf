"""The user's settings, joined with the fields that we send. Neither silently replaces the other."""

from collections.abc import Mapping
from typing import Any

from toolrail.formats.wire import present
from toolrail.models.base import Request
from toolrail.spec import JsonObject


def with_settings(settings: Mapping[str, Any], tools: list[JsonObject], **fields: Any) -> JsonObject:
    """A request from the settings and our fields. The provider's own tools, in the settings, join ours.

    One that has a function's name, such as Anthropic's `memory`, is that function's definition.
    """
    extra = dict(settings.get("extra_body") or {})
    theirs = [*(settings.get("tools") or ()), *extra.pop("tools", ())]
    named = {tool.get("name") for tool in theirs if isinstance(tool, Mapping)} - {None}
    ours = [tool for tool in tools if tool.get("name") not in named] if named else tools
    return present({**settings, **present(fields), "tools": ours + theirs or None, "extra_body": extra or None})


def renamed(settings: Mapping[str, Any], old: str, new: str) -> JsonObject:
    return {new if key == old else key: value for key, value in settings.items()}


def joined(*texts: str | None) -> str | None:
    return "\n\n".join(filter(None, texts)) or None


def has_called(request: Request) -> bool:
    """Whether the model has just had results. A choice in the settings that forces a call then gives way."""
    return bool(request.messages) and request.messages[-1]["role"] == "tool"
