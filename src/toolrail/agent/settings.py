"""An agent's settings."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from toolrail.agent.builtin_tools.final_answer import TypedAnswer
from toolrail.agent.state.steps import Limits
from toolrail.execution.executor import ToolExecutor
from toolrail.models.base import Model, Request
from toolrail.spec import ToolSpec
from toolrail.transcript import Message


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
    summarizer: Model | None

    def request(
        self, messages: Sequence[Message], tools: Sequence[ToolSpec], system_prompt: str | None, has_called: bool
    ) -> Request:
        """Build the request for a turn. A choice that forces a call gives way once the model has made one."""
        choice = "auto" if has_called and self.tool_choice != "none" else self.tool_choice
        fields = self.request_fields
        return Request(
            messages, tools, system_prompt, choice, self.strict, fields, cache=self.cache, timeout=self.model_timeout
        )
