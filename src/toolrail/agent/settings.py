"""An agent's settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from toolrail.agent.builtin_tools.final_answer import TypedAnswer
from toolrail.agent.state.steps import Limits
from toolrail.execution.executor import ToolExecutor
from toolrail.models.base import Model


@dataclass(frozen=True, slots=True)
class AgentSettings:
    """`Agent` explains these."""

    model: Model
    model_name: str
    executor: ToolExecutor
    system_prompt: str | None
    limits: Limits
    typed: TypedAnswer | None
    request_fields: Mapping[str, Any]
    tool_choice: str
    strict: bool | None
    text_calls: bool
    search_above: int | None
    pinned: Sequence[str]
    stall_after: int
    context_tokens: int | None
    cache: bool
    model_timeout: float | None
