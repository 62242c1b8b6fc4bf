"""What Claude's models need, whichever API they are reached through."""

import re
from collections.abc import Mapping
from typing import Any

from toolrail.spec import JsonObject

BOUND_THINKING = "bound to a different conversation"
"""The refusal of a thinking block after the tools, the system prompt or an earlier message have changed."""
BINDING_BETA = "thinking-binding-controls-2026-08-01"
MOST_TOKENS_UNSTREAMED = 8192
"""Past this a turn may outlast a silent connection, and for some models the SDK insists on a stream."""

_BEFORE_4_5 = r"claude-(v?[23]|instant|4-|(opus|sonnet)-4($|@|-[01]\b|-20))"


def is_current(name: str) -> bool:
    return "claude" in name and not re.search(_BEFORE_4_5, name)


def default_max_tokens(name: str, thinking: Mapping[str, Any] | None) -> int:
    """Current models think inside the cap. Older ones, and other models behind this API, refuse a high one."""
    for_the_answer = 4096 if re.search("claude-3-(haiku|sonnet|opus)", name) else 8192
    needed: int = for_the_answer + (thinking or {}).get("budget_tokens", 0)
    return max(needed, 64_000) if is_current(name) else needed


def has_raised_strict_caps(name: str) -> bool:
    return re.match(r"claude-(opus|sonnet)-5-6", name) is not None


def dropping_stale_thinking(thinking: Mapping[str, Any] | None) -> JsonObject | None:
    """The `thinking` setting that has the service drop bound blocks. Only adaptive thinking can say so."""
    if (thinking or {}).get("type", "adaptive") != "adaptive":
        return None
    return {"type": "adaptive", "block_binding": {"prefix_mismatch_behavior": "drop_block"}, **(thinking or {})}
