"""All that the loop asks of a model."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from toolrail.messages import Message
from toolrail.replies import Reply
from toolrail.spec import ToolSpec


@dataclass(slots=True)
class Request:
    """One request for a turn. `messages` is the run's own growing list: copy it to keep it."""

    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    system_prompt: str | None = None
    tool_choice: str = "auto"
    """`auto`, `required`, `none`, or a tool's name."""
    strict: bool | None = None
    settings: Mapping[str, Any] = field(default_factory=dict)
    """The provider's own request fields, such as `temperature`. `max_tokens` is understood for every provider."""
    on_text: Callable[[str], Awaitable[None]] | None = None
    """If set, stream the turn and await this with each piece of text."""


@runtime_checkable
class Model(Protocol):
    """Anything that answers a request with a turn."""

    async def respond(self, request: Request) -> Reply: ...
