"""What Claude's models need, whether they are reached through Messages or through Bedrock's Converse."""

import re
from collections.abc import Callable, Mapping
from typing import Any

from toolrail.spec import JsonObject

ChangeBlocks = Callable[[list[JsonObject]], list[JsonObject]]

BINDING_BETA = "thinking-binding-controls-2026-08-01"
MOST_TOKENS_UNSTREAMED = 8192
"""Past this a turn may outlast a silent connection, and for some models the SDK insists on a stream."""

_BEFORE_4_5 = r"claude-(v?[23]|instant|4-|(opus|sonnet)-4($|@|-[01]\b|-20))"


def is_current(name: str) -> bool:
    return "claude" in name and not re.search(_BEFORE_4_5, name)


def default_max_tokens(name: str, thinking: Mapping[str, Any] | None) -> int:
    """Choose a cap on output. Current models think inside it. Older ones, and other vendors', refuse a high one."""
    for_the_answer = 4096 if re.search("claude-3-(haiku|sonnet|opus)", name) else 8192
    needed: int = for_the_answer + (thinking or {}).get("budget_tokens", 0)
    return max(needed, 64_000) if is_current(name) else needed


def has_raised_strict_caps(name: str) -> bool:
    return re.match(r"claude-(opus|sonnet)-5-6", name) is not None


def dropping_stale_thinking(thinking: Mapping[str, Any] | None) -> JsonObject | None:
    """Return the `thinking` setting that has the service drop bound blocks. Only adaptive thinking can say so."""
    if (thinking or {}).get("type", "adaptive") != "adaptive":
        return None
    return {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}, **(thinking or {})}


def with_cache_marks(messages: list[JsonObject], mark: ChangeBlocks) -> list[JsonObject]:
    """Mark the last two messages of the user's side for the provider's cache.

    The last writes this request to the cache. The one before reads the previous request back, which the provider
    would not find by itself behind a turn of many calls.
    """
    marked = list(messages)
    for position in [position for position, message in enumerate(messages) if message["role"] == "user"][-2:]:
        marked[position] = {**messages[position], "content": mark(messages[position]["content"])}
    return marked


def without_cache_marks(body: JsonObject, unmark: ChangeBlocks) -> JsonObject:
    """Return `body` with no mark on its system prompt or its messages."""
    system = {"system": unmark(body["system"])} if isinstance(body.get("system"), list) else {}
    return {**body, **system, "messages": [{**m, "content": unmark(m["content"])} for m in body["messages"]]}
