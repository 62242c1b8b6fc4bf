"""Saying in a description what a provider has no keyword for."""

import json
from typing import Any

from toolrail.spec import JsonObject


def with_note(node: JsonObject, note: str) -> JsonObject:
    """A copy of `node` whose description ends with `note`, in brackets."""
    if not note:
        return node
    return node | {"description": f"{node.get('description', '')} ({note})".lstrip()}


def spell(keywords: JsonObject) -> str:
    """Keywords as words: `minimum: 1, format: "uri"`."""
    return ", ".join(f"{keyword}: {compact(value)}" for keyword, value in keywords.items())


def compact(value: Any) -> str:
    """JSON in the fewest tokens."""
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
