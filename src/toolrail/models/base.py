"""All that the loop asks of a model."""

from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

from toolrail.messages import ModelEvent, Reply
from toolrail.spec import ToolSpec
from toolrail.transcript import Message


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
    """The provider's own request fields, such as `reasoning`. `max_tokens` is understood for every provider."""
    on_text: Callable[[str], Awaitable[None]] | None = None
    """If set, stream the turn and await this with each piece of text."""
    on_event: Callable[[ModelEvent], Awaitable[None]] | None = None
    """This is awaited with the stream's other events, if `on_text` is set."""
    cache: bool = True
    """Whether to ask the provider to cache the prompt, where it has to be asked."""
    timeout: float | None = None
    """The seconds for which the model may send nothing. None leaves that to the model's default."""


@dataclass(frozen=True, slots=True)
class Connection:
    """How a built-in model is reached. `make_model` explains the fields."""

    client: Any
    base_url: str | None
    api_key: str | None = field(repr=False)
    settings: Mapping[str, Any] = field(repr=False)
    max_retries: int


@runtime_checkable
class Model(Protocol):
    """Anything that answers a request with a turn."""

    async def respond(self, request: Request) -> Reply:
        """Give the model's next turn."""


def name_of(model: Model) -> str:
    """Return `"provider:name"`. A model of the user's own may give that as its `full_name`."""
    return getattr(model, "full_name", f"custom:{type(model).__name__}")
